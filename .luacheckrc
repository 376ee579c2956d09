-- The scripts run inside Redis. counter.lua is put before each script that uses its functions.
std = "lua51"
read_globals = { "redis", "KEYS", "ARGV" }
files["**/counter.lua"] = { ignore = { "211/read_counter" } }
files["**/heartbeat.lua"] = { read_globals = { "read_counter" } }
files["**/purge.lua"] = { read_globals = { "read_counter", "write_counter" } }
