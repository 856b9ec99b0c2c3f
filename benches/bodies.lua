-- A wrk script that posts the lines of a file in turn, with a new number in place of each marker.
local bodies, sent = {}, os.time() % 10000 * 100000
local headers = { ["content-type"] = "application/json", ["x-tenant"] = "limited" }

function init(arguments)
  for line in io.lines(arguments[1]) do
    local pieces = {}
    for piece in (line .. arguments[2]):gmatch("(.-)" .. arguments[2]) do
      pieces[#pieces + 1] = piece
    end
    bodies[#bodies + 1] = #pieces > 1 and pieces or wrk.format("POST", nil, headers, line)
  end
end

function request()
  sent = sent + 1
  local body = bodies[sent % #bodies + 1]
  return type(body) == "string" and body or wrk.format("POST", nil, headers, table.concat(body, tostring(sent)))
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"per_second": %f, "median_us": %d, "slowest_us": %d, "failures": %d}\n',
    summary.requests / summary.duration * 1e6, latency:percentile(50), latency.max,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout
  ))
end
