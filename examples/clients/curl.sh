#!/bin/sh
# Ask for a decision and echo it: sh curl.sh [GATEWAY_URL]
set -eu
url=${1:-http://127.0.0.1:8040}
now=$(date +%s)
run="$now-$$"
who="\"study\": \"trial\", \"student\": \"curl-1\", \"time\": $now"

post() {
    curl --silent --show-error --fail --retry 3 "$url$1" --data "$2" \
        --header "Content-Type: application/json" --header "Authorization: Bearer ${TUTORLOOP_TOKEN:-none}"
}

reply=$(post /v1/decisions "{\"id\": \"$run-1\", $who, \"type\": \"decision_request\",
    \"problem\": \"p1\", \"allowed\": [\"WE\", \"PS\"]}")
action=$(echo "$reply" | sed 's/.*"action":"\([A-Za-z]*\)".*/\1/')
echo "p1 $action"

post /v1/events "[{\"id\": \"$run-2\", $who, \"type\": \"shown\", \"decision\": \"$run-1\", \"action\": \"$action\"}]"
echo
