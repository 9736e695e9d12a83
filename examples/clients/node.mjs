// Ask for a decision and echo it, with a fallback (Node.js 20): node node.mjs [GATEWAY_URL]
const url = process.argv[2] ?? "http://127.0.0.1:8040";
const headers = { "Content-Type": "application/json", Authorization: `Bearer ${process.env.TUTORLOOP_TOKEN}` };

// Events wait here until the gateway confirms them, so they are resent in order and with the same ids.
const unconfirmed = [];

function report(type, fields) {
  const id = crypto.randomUUID();
  unconfirmed.push({ id, study: "trial", student: "node-1", time: new Date(), type, ...fields });
  return id;
}

async function post(path, timeoutMs) {
  const body = JSON.stringify(unconfirmed);
  const response = await fetch(url + path, { method: "POST", headers, body, signal: AbortSignal.timeout(timeoutMs) });
  const answer = await response.json();
  const results = answer.results ?? [];
  unconfirmed.splice(0, results.length);
  for (const { id, error } of results) if (error) console.error(`event ${id} is rejected: ${error}`);
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

async function decide(problem, allowed, fallback) {
  const decision = report("decision_request", { problem, allowed });
  try {
    const { action } = await post("/v1/decisions", 2000);
    return { decision, problem, action, chosen_by: "policy" };
  } catch (error) {
    console.error(`falling back to ${fallback}: ${error.message}`);
    return { decision, problem, action: fallback, chosen_by: "fallback" };
  }
}

for (const problem of ["p1", "p2"]) {
  const next = await decide(problem, ["WE", "PS"], "PS");
  console.log(problem, next.action);
  report("shown", next);
  if (next.action === "PS") report("attempt", { correct: true });
}
await post("/v1/events", 10000).catch((error) => {
  console.error(`${unconfirmed.length} events are unconfirmed, so save and resend them: ${error.message}`);
  process.exitCode = 1;
});
