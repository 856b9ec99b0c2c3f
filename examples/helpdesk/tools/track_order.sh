#!/bin/sh
# Stands in for the carrier's public tracking page: a parcel's status follows from the last digit of its number.
case $1 in
*[1-3]) status=shipped ;;
*[4-6]) status=delivered ;;
*) status=packed ;;
esac
printf '{"status": "%s"}\n' "$status"
