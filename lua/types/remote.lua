---@meta

--- What the modes `docker` and `external` are made of. The host has a `sandbox.Remote`, and `airlock worker`
--- a `sandbox.Station`. Every method may wait, and raises a failure.

---@class sandbox.Order: docker.Job
---@field secrets table<string, string>
---@field quota execution.Quota
---@field directories string[] the app's, and its storage
---@field forward_input boolean?
---@field patience_s number|false how long the worker may take
---@field max_output_bytes number|false of the output snapshot

---@class sandbox.Remote
---@field shares_files boolean? the far end sees the app's directories, and can be handed streams
---@field is_combined boolean?
---@field may_have_started boolean?
---@field is_cancelled boolean?
---@field key fun(self: sandbox.Remote, role: "input"|"output"): string? of a snapshot
---@field probe fun(self: sandbox.Remote)
---@field start fun(self: sandbox.Remote, payload: string, input: native.Fd, streams: native.Fd[]?)
---@field cancel fun(self: sandbox.Remote) does not wait
---@field collect fun(self: sandbox.Remote): native.Fd? the output; nil if it was cancelled before it began
---@field close fun(self: sandbox.Remote): table<string, string> removes everything; gives logs by name

---@class sandbox.Station
---@field scratch string a directory of the worker's own
---@field cancelled task.Future
---@field ids {uid: integer, gid: integer}? for the program, in place of a leased uid
---@field echo boolean?
---@field forward_input boolean?
---@field fetch_payload fun(self: sandbox.Station, packer: snapshot.Packer): string
---@field fetch_input fun(self: sandbox.Station): native.Fd, string? with its key
---@field launch_executor (fun(self: sandbox.Station, quota: execution.Quota): native.Fd[])?
---@field hand_back fun(self: sandbox.Station, write: fun(output: native.Fd, key: string?))
---@field close fun(self: sandbox.Station)

--- A cluster. Another is one more file in lua/sandbox/external/engines, with `VARIABLES`,
--- `connect(settings)` that gives this, and `enter()` that gives an `external.Node`.
---@class external.Engine
---@field probe fun(self: external.Engine)
---@field submit fun(self: external.Engine, id: string): string the job; the same id never makes a second
---@field watch fun(self: external.Engine, job: string, instance: string?): external.Status waits briefly
---@field put_secret fun(self: external.Engine, id: string, items: table<string, string>)
---@field stop fun(self: external.Engine, job: string) with SIGTERM, and time to answer it
---@field read_log fun(self: external.Engine, instance: string): string
---@field remove fun(self: external.Engine, id: string) the secret and the job

---@class external.Status
---@field phase "waiting"|"placed"|"ended"|"lost"
---@field instance string? one attempt at the job
---@field node string?
---@field exit_code integer?
---@field detail string?

---@class external.Node
---@field instance string
---@field directory string which lasts as long as the instance
---@field read_secret fun(id: string): table<string, string>?
