// The reference MCP server would listen on every interface, and has no option to say otherwise.
import { Server } from "node:net";

const listen = Server.prototype.listen;
Server.prototype.listen = function (port, callback) {
  return listen.call(this, Number(port), "127.0.0.1", callback);
};
