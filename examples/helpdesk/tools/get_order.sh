#!/bin/sh
# Stands in for the shop's order service: an order's status follows from its last digit.
case $1 in
*[1-3]) status=shipped ;;
*[4-6]) status=delivered ;;
*) status=packed ;;
esac
printf '{"status": "%s"}\n' "$status"
