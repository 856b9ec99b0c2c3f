-- Returns the value and the milliseconds that it has left, or nil.
local value = redis.call('GET', KEYS[1])
return value and {value, math.max(redis.call('PTTL', KEYS[1]), 0)}
