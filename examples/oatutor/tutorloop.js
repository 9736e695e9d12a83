// Connects OATutor to tutorloop. README.md says where this goes, and which lines call it.
import { Client } from "./client.js";

const MAX_ALLOWED = 200;
const HINTS = ["unlockHint", "unlockSubHint", "requestDynamicHint"];
const TOKEN_URL = process.env.REACT_APP_TUTORLOOP_TOKEN_URL;

export const client = new Client(process.env.REACT_APP_TUTORLOOP_URL, {
  study: process.env.REACT_APP_TUTORLOOP_STUDY,
  token: TOKEN_URL && (async (id) => (await fetch(`${TOKEN_URL}?student=${encodeURIComponent(id)}`)).text()),
});

/** Reports one of the logger's records. Fields are picked by name, because others hold what the student typed. */
export function report(student, { eventType, problemID, stepID, knowledgeComponents, isCorrect }) {
  const place = { problem: problemID, step: stepID, skills: knowledgeComponents };
  if (eventType === "answerStep") student.attempt(isCorrect, place);
  else if (HINTS.includes(eventType)) student.hint(place);
}

/** The problem to show in place of `pick`, the heuristic's own. With no answer within a second, it is `pick`. */
export async function choose(pick, problems, completed, { firebase, heuristic, bktParams }) {
  const others = problems.filter((problem) => problem !== pick && heuristic([problem], completed));
  const offered = [pick, ...others.sort((a, b) => a.probMastery - b.probMastery)].slice(0, MAX_ALLOWED);
  const decision = await firebase.student.decide(offered.map(({ id }) => id), {
    point: "next_problem",
    level: "problem",
    default: pick.id,
    attributes: Object.fromEntries(offered.map((problem) => [problem.id, describe(problem, bktParams)])),
    context: { completed: completed.size },
  });
  const chosen = offered.find(({ id }) => id === decision.action) ?? pick;
  decision.shown(chosen.id, { problem: chosen.id, skills: skillsOf(chosen), n_steps: chosen.steps.length });
  return chosen;
}

function describe(problem, bktParams) {
  const { steps, probMastery } = problem;
  const [skill] = skillsOf(problem);
  const perStep = (count) => steps.reduce((sum, step) => sum + count(step), 0) / steps.length;
  return {
    skill,
    bkt_skill: bktParams[skill]?.probMastery,
    bkt_problem: probMastery,
    steps: steps.length,
    hints_per_step: perStep((step) => step.hints?.DefaultPathway?.length ?? 0),
    multiple_choice: perStep((step) => step.problemType === "MultipleChoice"),
  };
}

function skillsOf({ steps }) {
  return [...new Set(steps.flatMap((step) => step.knowledgeComponents ?? []))];
}
