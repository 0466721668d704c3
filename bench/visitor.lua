-- Has wrk send what Chromium sends through Fly Proxy. The arguments are a cookie and a method.
-- The path, the request's id and time, the Referer and a POST's length change with each request.

local headers = {
  "host: agent.example.test",
  'sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140"',
  "sec-ch-ua-mobile: ?0",
  'sec-ch-ua-platform: "macOS"',
  "user-agent: Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/537.36"
    .. " (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
  "accept: */*",
  "origin: https://agent.example.test",
  "sec-fetch-site: same-origin",
  "sec-fetch-mode: cors",
  "sec-fetch-dest: script",
  "accept-encoding: gzip, deflate, br, zstd",
  "accept-language: en-US,en;q=0.9",
  "x-forwarded-for: 203.0.113.7, 198.51.100.1",
  "x-forwarded-proto: https",
  "fly-client-ip: 203.0.113.7",
  "fly-forwarded-port: 443",
}

local method, steady, count

function init(arguments)
  method = arguments[2]
  steady = table.concat(headers, "\r\n") .. "\r\ncookie: theme=dark; " .. arguments[1] .. "\r\n"
  count = os.time() % 1000 * 1000000 -- A later run repeats nothing of an earlier one.
end

function request()
  count = count + 1
  local head = string.format(
    "%s /src/module%d.js HTTP/1.1\r\n%sreferer: https://agent.example.test/src/module%d.js\r\n"
      .. "fly-request-id: 01K%023d-ams\r\nx-request-start: t=17%014d\r\n",
    method, count, steady, count - 1, count, count
  )
  if method == "GET" then
    return head .. "\r\n"
  end
  local body = string.rep("x", 150 + count % 101)
  return head .. "content-type: text/plain\r\ncontent-length: " .. #body .. "\r\n\r\n" .. body
end
