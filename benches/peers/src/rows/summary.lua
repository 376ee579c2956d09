-- Ends wrk's output with one line: requests, microseconds, bytes, errors.
function done(summary)
  local errors = 0
  for _, count in pairs(summary.errors) do
    errors = errors + count
  end
  print(string.format("%d %d %d %d", summary.requests, summary.duration, summary.bytes, errors))
end
