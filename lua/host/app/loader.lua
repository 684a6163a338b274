--- Reads an app from disk, whole: its descriptor, Lua files and secrets. Nothing reads the directory again,
--- so a supervisor needs no access to it and an edit cannot change running work.
local failure = require("host.failure")
local fs = require("host.fs")
local uv = require("luv")

local M = {}

---@class app.App
---@field id string?
---@field file string the descriptor's path, for messages
---@field descriptor app.Descriptor
---@field sources table<string, string> Lua text by its path in the app
---@field secrets table<string, string>
---@field directory string? resolved
---@field secret_files string[] resolved
---@field own_paths table<string, true> the descriptor and the Lua folders, which no sandbox may see

local LUA_FOLDERS = { "profiles", "policy", "seccomp", "tools", "lib" }
local MAX_SOURCE_BYTES = 4 * 1024 * 1024
local MAX_SECRET_BYTES = 64 * 1024
local MAX_FOLDER_DEPTH = 8

---@param path string
---@param max_bytes integer
---@param place string what to put before a complaint
---@return string
local function read_text(path, max_bytes, place)
  local bytes, message = fs.read(path, max_bytes)
  if bytes then
    bytes, message = require("host.text").from_file_bytes(bytes)
    message = message and path .. ": " .. message
  end
  return failure.check("bad_app", bytes, message and place .. message)
end

---@param app app.App
---@param folder string
---@param depth integer
local function read_folder(app, folder, depth)
  local path = app.directory .. "/" .. folder
  local status = uv.fs_stat(path)
  if not status or status.type ~= "directory" or depth > MAX_FOLDER_DEPTH then
    return
  end
  for _, name in ipairs(failure.check("bad_app", fs.list(path))) do
    if name:find("^[^.].*%.lua$") then
      app.sources[folder .. "/" .. name] = read_text(path .. "/" .. name, MAX_SOURCE_BYTES, "")
    elseif name:find("^[%w_-]+$") then
      read_folder(app, folder .. "/" .. name, depth + 1)
    end
  end
end

---@param app app.App
local function read_tools(app)
  for _, agent in pairs(app.descriptor.agents) do
    for _, entry in ipairs(agent.tools) do
      if entry.kind == "lua" and not app.sources[entry.ref] then
        local place = app.file .. ":" .. entry.line .. ": "
        app.sources[entry.ref] = read_text(app.directory .. "/" .. entry.ref, MAX_SOURCE_BYTES, place)
      end
    end
  end
end

---@param app app.App
---@param name string
---@param secret app.Secret
---@return string
local function read_secret(app, name, secret)
  local place = string.format("%s:%d: the secret '%s': ", app.file, secret.line, name)
  if secret.env then
    local value = os.getenv(secret.env)
    local message = place .. "the environment variable " .. secret.env .. " is not set, or is empty"
    return failure.check("bad_app", value ~= "" and value or nil, message)
  end
  local path = secret.file:find("^/") and secret.file or app.directory .. "/" .. secret.file
  local value = read_text(path, MAX_SECRET_BYTES, place):gsub("\r?\n$", "")
  app.secret_files[#app.secret_files + 1] = uv.fs_realpath(path)
  return failure.check("bad_app", value ~= "" and value or nil, place .. "'" .. path .. "' is empty")
end

--- What a run without an app uses.
---@return app.App
function M.none()
  local agents = { main = { runtime = { limits = {} }, tools = {} } }
  local descriptor = { runtime = { limits = {} }, secrets = {}, settings = {}, agents = agents }
  return { file = "", descriptor = descriptor, sources = {}, secrets = {}, secret_files = {}, own_paths = {} }
end

---@param path string the app's directory, or its descriptor
---@return app.App
function M.load(path)
  local descriptor = require("host.app.descriptor")
  local status = uv.fs_stat(path)
  local app = M.none()
  app.file = status and status.type == "directory" and path:gsub("/+$", "") .. "/app.yaml" or path
  local bytes = failure.check("bad_app", fs.read(app.file, descriptor.MAX_BYTES))
  app.descriptor = failure.check("bad_app", descriptor.parse(bytes, app.file))
  app.directory = failure.check("bad_app", uv.fs_realpath(fs.parent(app.file)))
  app.id = app.descriptor.id or fs.base_name(app.directory)

  for _, folder in ipairs(LUA_FOLDERS) do
    read_folder(app, folder, 1)
  end
  app.own_paths[app.directory .. "/" .. fs.base_name(app.file)] = true
  read_tools(app)
  for source in pairs(app.sources) do
    app.own_paths[app.directory .. "/" .. source:match("^[^/]+")] = true
  end
  for name, secret in pairs(app.descriptor.secrets) do
    app.secrets[name] = read_secret(app, name, secret)
  end
  return app
end

--- Adds a profile that lies outside the app. Returns the name that selects it.
---@param app app.App
---@param path string
---@return string
function M.add_profile_file(app, path)
  local bytes = failure.check("bad_profile", fs.read(path, MAX_SOURCE_BYTES))
  local name = path:find("^/") and path or "./" .. path:gsub("^%./", "")
  app.sources[name] = failure.check("bad_profile", require("host.text").from_file_bytes(bytes))
  return name
end

return M
