// Calls the demo agent with a TypeScript SDK client: node clients.mjs v1|v2 URL TOKEN
const [which, url, token] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } =
  which === "v2"
    ? await import("@modelcontextprotocol/client")
    : {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      };

const client = new Client({ name: "e2e", version: "1" }, { versionNegotiation: { mode: "auto" } });
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
await client.connect(transport);
const { tools } = await client.listTools();
const started = await client.callTool({ name: "interaction_start", arguments: { input: "sleep 0.5" } });
const awaited = await client.callTool({ name: "interaction_await", arguments: started.structuredContent });
const names = tools.map((tool) => tool.name);
console.log(JSON.stringify({ version: transport.protocolVersion, names, ...awaited.structuredContent }));
await client.close();
