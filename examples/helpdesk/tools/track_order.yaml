# Like a carrier's tracking page, this tells anyone who has the number where a parcel is, and nothing else.
name: track_order
summary: Find where a parcel is
when_to_use: The user gives an order number and asks where the order is.
when_not_to_use: For what was bought or paid, use get_order. Shipping times in general are in the handbook.
parameters:
  type: object
  properties:
    order_id: {type: string, pattern: '^\d{8,}$', description: The order number}
  required: [order_id]
returns: {status: "packed, shipped or delivered"}
idempotent: true
timeout_ms: 3000
process: {command: [sh, track_order.sh, "{order_id}"]}
tests:
  - {arguments: {order_id: "20270001"}, data: {status: shipped}}
  - {name: a number that is too short, arguments: {order_id: "1"}, status: invalid_arguments}
