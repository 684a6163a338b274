// node run.mjs SETTINGS CASE...
// Runs the named cases, or all, against the server that the JSON in SETTINGS describes. Then prints every method of
// the SDK's isolation classes, and those that the cases called.
import { mkdtempSync, writeFileSync } from "node:fs";

import { Sandbox } from "@alibaba-group/opensandbox";

import { cases } from "./cases.mjs";

const [settings, ...names] = process.argv.slice(2);
const { address, token, workspaces, writable } = JSON.parse(settings);
const methods = new Set();
const called = new Set();

function connect(apiKey) {
  const connectionConfig = { domain: address, protocol: "http", apiKey, disableMetrics: true };
  return Sandbox.connect({ sandboxId: "any", connectionConfig });
}

function watch(instance) {
  const prototype = Object.getPrototypeOf(instance);
  for (const [name, descriptor] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
    if (name === "constructor") continue;
    const label = `${prototype.constructor.name}.${name}`;
    const kind = descriptor.get ? "get" : "value";
    methods.add(label);
    Object.defineProperty(prototype, name, {
      [kind](...parameters) {
        called.add(label);
        return descriptor[kind].apply(this, parameters);
      },
    });
  }
}

// Two of the three classes are not exported, so they are reached through a session.
async function watchAdapters(sandbox) {
  const session = await sandbox.isolation.create({ workspace: { path: workspaces } });
  const instances = [sandbox.isolation, session, session.files];
  await session.delete();
  instances.forEach(watch);
}

async function runCase(sandbox, name) {
  const workspace = mkdtempSync(`${workspaces}/case-`);
  writeFileSync(`${workspace}/hello.txt`, "hello world");
  const opened = [];
  async function open(mode, request) {
    opened.push(await sandbox.isolation.create({ workspace: { path: workspace, mode }, ...request }));
    return opened.at(-1);
  }
  await cases[name]({ sandbox, connect, workspace, writable, open });

  // The clean-up must not count as coverage.
  const before = new Set(called);
  await Promise.allSettled(opened.map((session) => session.delete()));
  called.forEach((label) => before.has(label) || called.delete(label));
}

const sandbox = await connect(token);
await watchAdapters(sandbox);
const chosen = names.length > 0 ? names : Object.keys(cases);
for (const name of chosen) await runCase(sandbox, name);
await sandbox.close();
console.log(JSON.stringify({ passed: chosen, methods: [...methods].sort(), called: [...called].sort() }));
