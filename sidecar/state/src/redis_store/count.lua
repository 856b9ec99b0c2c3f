-- Counts a cost against every window in KEYS, or against none. Returns 0, or the milliseconds until
-- there is room.
-- ARGV: cost, whether to enforce, slots to a window, then each key's limit and length.
-- A window is a list of slots, oldest first; `local_store/window.rs` is the same algorithm.
local cost = tonumber(ARGV[1])
local enforce = ARGV[2] == '1'
local slots_per_window = tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local OPENED, EXPIRES, COST = 1, 2, 3

local windows = {}
local wait = 0
for i, key in ipairs(KEYS) do
  local limit = tonumber(ARGV[2 + 2 * i])
  local length = tonumber(ARGV[3 + 2 * i])
  local stored = redis.call('GET', key)
  local live = {}
  local excess = math.max(cost, 1) - limit
  for _, slot in ipairs(stored and cmsgpack.unpack(stored) or {}) do
    if slot[EXPIRES] > now then
      live[#live + 1] = slot
      excess = excess + slot[COST]
    end
  end
  if enforce and excess > 0 then
    local needed = length
    for _, slot in ipairs(live) do
      excess = excess - slot[COST]
      if excess <= 0 then
        needed = slot[EXPIRES] - now
        break
      end
    end
    wait = math.max(wait, needed)
  end
  windows[i] = live
end
if wait > 0 then
  return wait
end

for i, live in ipairs(windows) do
  local length = tonumber(ARGV[3 + 2 * i])
  local last = live[#live]
  if last and now - last[OPENED] < length / slots_per_window then
    last[EXPIRES] = now + length
    last[COST] = last[COST] + cost
  else
    live[#live + 1] = {now, now + length, cost}
  end
  redis.call('SET', KEYS[i], cmsgpack.pack(live), 'PX', length)
end
return 0
