#!/usr/bin/env node
// Codex's adapter runs this in place of Codex, on Linux. At each start, Codex would fetch a
// catalogue of plugins from GitHub and from OpenAI, and only an argument comes in time to stop that.

import { existsSync, readFileSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const words = readFileSync(`/proc/${process.ppid}/cmdline`, "utf8").split("\0").slice(1);
const adapter = realpathSync(words.find((word) => existsSync(word)));
const codex = createRequire(adapter).resolve("@openai/codex/bin/codex.js");
process.argv.splice(1, 1, codex, "-c", "features.plugins=false");
await import(pathToFileURL(codex));
