-- The scripts run inside Redis. counter.lua is put before each script that uses its globals.
std = "lua51"
read_globals = { "redis", "KEYS", "ARGV" }
files["**/counter.lua"] = { globals = { "read_counter", "write_counter" } }
files["**/heartbeat.lua"] = { read_globals = { "read_counter" } }
files["**/purge.lua"] = { read_globals = { "read_counter", "write_counter" } }
