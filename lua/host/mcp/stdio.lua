--- Lines on standard input and output, whether those are pipes, a terminal or files.
local lines = require("base.lines")
local task = require("base.task")
local uv = require("luv")

local M = {}

local CHUNK_BYTES = 64 * 1024

---@param number integer
---@return uv.uv_stream_t? stream none for a file, which the loop cannot watch
local function open_stream(number)
  local kind = uv.guess_handle(number)
  if kind == "tty" then
    return (assert(uv.new_tty(number, number == 0)))
  elseif kind == "pipe" or kind == "tcp" then
    local pipe = assert(uv.new_pipe(false))
    assert(pipe:open(number))
    return pipe
  end
end

---@param stream uv.uv_stream_t?
---@return string? bytes none at the end
local function read_some(stream)
  if not stream then
    local bytes = task.await_fs(uv.fs_read, 0, CHUNK_BYTES, -1)
    return bytes ~= "" and bytes or nil
  end
  local _, bytes = task.await(stream.read_start, stream)
  stream:read_stop()
  return bytes
end

--- Returns at the end of the input. Nothing more is read while `take` waits.
---@param max_bytes integer
---@param take fun(line: string?) gets nil for a line that is too long
function M.each_line(max_bytes, take)
  local stream, pieces, size = open_stream(0), {}, 0
  local function add(piece)
    size = size + #piece
    pieces[#pieces + 1] = size <= max_bytes and piece or nil
  end
  local function end_line()
    local line = size <= max_bytes and table.concat(pieces) or nil
    pieces, size = {}, 0
    take(line)
  end
  for bytes in read_some, stream do
    lines.split(bytes, add, end_line)
  end
  end_line()
end

--- The function waits until its line is written, and tells whether anyone was there to take it.
---@return fun(line: string): boolean
function M.open_output()
  local stream = open_stream(1)
  return function(line)
    if not stream then
      return io.stdout:write(line, "\n") ~= nil and io.stdout:flush() ~= nil
    end
    local written = task.future()
    local is_queued = stream:write({ line, "\n" }, function(problem)
      written:resolve(not problem)
    end)
    return is_queued ~= nil and written:wait()
  end
end

return M
