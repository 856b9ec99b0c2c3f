-- Stores a value, or deletes when none is given, if the condition holds. Returns whether it did.
local condition, expected, value, ttl = unpack(ARGV)
if condition == 'absent' and redis.call('GET', KEYS[1]) then
  return 0
end
if condition == 'equal' and redis.call('GET', KEYS[1]) ~= expected then
  return 0
end
if value then
  redis.call('SET', KEYS[1], value, 'PX', ttl)
else
  redis.call('DEL', KEYS[1])
end
return 1
