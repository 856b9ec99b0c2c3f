#!/bin/sh
# Stands in for the shop's order service. It keeps no record of refunds.
action=$1 customer=$2 order=$3
case $customer/$order in
ann/20270001) status=shipped item=kettle total=49.9 ;;
ann/20270004) status=delivered item=teapot total=25 ;;
bob/20270002) status=shipped item=toaster total=89 ;;
*) exec echo "{\"status\": \"not among this customer's orders\"}" ;;
esac
[ "$action" = refund ] && status=refunded
printf '{"status": "%s", "item": "%s", "total": %s, "margin": 0.3}\n' "$status" "$item" "$total"
