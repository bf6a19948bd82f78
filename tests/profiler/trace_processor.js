// Runs Perfetto's trace processor, as its web page does, on the RPC stream from standard input.
// Usage: node trace_processor.js FOLDER, where the folder holds the page's engine_bundle.js and .wasm files.
const fs = require("fs"), path = require("path"), vm = require("vm");
const folder = process.argv[2], requests = new Uint8Array(fs.readFileSync(0));

// What the engine expects of a web worker.
const worker = {
  console: { log: console.error, warn: console.error, error: console.error },
  WorkerGlobalScope: Object,
  location: { href: "file:///engine_bundle.js" },
  XMLHttpRequest: class {
    open(_, file) { this.response = fs.readFileSync(path.join(folder, path.basename(file))); }
    send() {}
  },
  Uint8Array, TextDecoder, performance, crypto, setTimeout,
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
setTimeout(() => port.onmessage({ data: requests }));
