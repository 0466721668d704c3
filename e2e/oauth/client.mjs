// A TypeScript SDK's client, which knows only a URL: node client.mjs v1|v2 URL
// It runs each line of its input as a task. It prints {"open": URL} when it wants a browser, and
// then {"value": …} or {"error": …}.
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";

const [which, url] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport, UnauthorizedError } =
  which === "v2"
    ? await import("@modelcontextprotocol/client")
    : {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
        ...(await import("@modelcontextprotocol/sdk/client/auth.js")),
      };

const tell = (news) => console.log(JSON.stringify(news));
const listener = createServer((request, response) => {
  response.end("Back at the client");
  const { pathname, searchParams } = new URL(request.url, "http://127.0.0.1");
  if (pathname === "/callback") listener.emit("callback", searchParams);
});
await once(listener.listen(0, "127.0.0.1"), "listening");
const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;

const kept = {};
const keep = (key) => (value) => {
  kept[key] = value;
};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript SDK", redirect_uris: [redirectUrl] },
  clientInformation: () => kept.client,
  saveClientInformation: keep("client"),
  tokens: () => kept.tokens,
  saveTokens: keep("tokens"),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: keep("verifier"),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: keep("discovery"),
  invalidateCredentials: (key) => delete kept[key],
  redirectToAuthorization: (page) => tell({ open: page }),
};

async function connect() {
  const client = new Client({ name: "e2e", version: "1" });
  const transport = new StreamableHTTPClientTransport(new URL(url), { authProvider });
  try {
    await client.connect(transport);
    return client;
  } catch (error) {
    if (!(error instanceof UnauthorizedError)) throw error;
  }
  const [answer] = await once(listener, "callback");
  if (answer.has("error")) throw new Error(answer.get("error"));
  await transport.finishAuth(which === "v2" ? answer : answer.get("code"));
  return connect();
}

for await (const input of createInterface({ input: process.stdin })) {
  try {
    const client = await connect();
    const started = await client.callTool({ name: "interaction_start", arguments: { input } });
    const ended = await client.callTool({ name: "interaction_await", arguments: started.structuredContent });
    await client.close();
    tell({ value: ended.structuredContent.value });
  } catch (error) {
    tell({ error: String(error) });
  }
}
listener.close();
