// Drives `airlock mcp` with the official client, and prints what it saw as JSON.
// Usage: node mcp_client.mjs '{"command", "args", "cwd", "env", "calls": [{"name", "arguments"}]}'
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const { calls, ...server } = JSON.parse(process.argv[2]);
const client = new Client({ name: "airlock-tests", version: "1" });
const errors = [];
client.onerror = (error) => errors.push(String(error));
await client.connect(new StdioClientTransport(server));
await client.ping();

const { tools } = await client.listTools();
const results = [];
let progress = 0;
for (const call of calls) {
  results.push(await client.callTool(call, undefined, { onprogress: () => (progress += 1) }));
}
const about = client.getServerVersion();
await client.close();
console.log(JSON.stringify({ about, tools, results, progress, errors }));
