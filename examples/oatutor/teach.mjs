// Teaches one simulated class in OATutor, and prints each student's true gain as JSON. run.py calls it.
import { AsyncLocalStorage } from "node:async_hooks";
import { loadOATutor } from "./oatutor.mjs";
import { plantDifficulty, randomFrom, Student } from "./students.mjs";

const PROBLEMS_EACH = 10;
const AT_ONCE = 64;
const [code, content, lessonId, size] = process.argv.slice(2);
const study = process.env.REACT_APP_TUTORLOOP_STUDY;

// Each student has a clock and random numbers of their own, so that the order in which they run does not matter.
const seats = new AsyncLocalStorage();
const seat = () => seats.getStore() ?? { now: Date.now(), random: Math.random };
const pass = (seconds) => (seat().now += 1000 * seconds * (0.5 + seat().random()));
const oatutor = loadOATutor(code, content, lessonId, {
  Date: class extends Date {
    static now = () => Math.round(seat().now);
  },
  Math: Object.create(Math, { random: { value: () => seat().random() } }),
  crypto: { getRandomValues: (bytes) => bytes.map(() => 256 * seat().random()) },
});
const { lesson, client } = oatutor;
const difficulty = plantDifficulty(oatutor.problems, randomFrom(lessonId));

async function openLesson(id) {
  const nothing = async () => {};
  const context = {
    firebase: new oatutor.Firebase(id, {}, 0, "simulated"),
    bktParams: Object.fromEntries(Object.entries(oatutor.bktParams).map(([skill, model]) => [skill, { ...model }])),
    skillModel: oatutor.skillModel,
    heuristic: oatutor.heuristic,
    browserStorage: { getByKey: nothing, setByKey: nothing },
  };
  const platform = new oatutor.Platform({ saveProgress: nothing, loadBktProgress: nothing }, context);
  platform._isMounted = true;
  await platform.selectLesson(lesson);
  return platform;
}

/** As OATutor's problem card does: only the first try updates BKT. After each miss the student opens a hint. */
function solve(student, problem, step, { firebase, bktParams }) {
  const hints = step.hints.DefaultPathway;
  for (let misses = 0, correct = false; !correct; misses++) {
    pass(25);
    correct = student.answers(problem, step, misses);
    if (!misses) for (const skill of step.knowledgeComponents) oatutor.updateBKT(bktParams[skill], correct);
    firebase.log("a typed answer", problem.id, step, null, correct, [], "answerStep");
    if (correct || misses >= hints.length) continue;
    pass(5);
    firebase.log(null, problem.id, step, hints[misses], null, [], "unlockHint");
  }
}

/** Scores come from a server, never from the page. */
async function grade(id, test, student) {
  const server = new client.constructor(process.env.REACT_APP_TUTORLOOP_URL, { study });
  server.student(id).score(test, ...student.sitTest());
  if (!(await server.close(60_000))) throw new Error("the gateway did not take a score; is `tutorloop up` running?");
}

async function teach(id) {
  const student = new Student(Object.keys(lesson.learningObjectives), difficulty, randomFrom(`${study}/${id}`));
  const before = student.trueScore();
  await grade(id, "pretest", student);
  const platform = await openLesson(id);
  for (let done = 1; platform.state.status === "learning"; done++) {
    const problem = platform.state.currProblem;
    for (const step of problem.steps) solve(student, problem, step, platform.context);
    student.learnFrom(problem);
    if (done === PROBLEMS_EACH) break;
    await platform.problemComplete(platform.context);
  }
  await grade(id, "posttest", student);
  return student.trueScore() - before;
}

const waiting = Array.from({ length: Number(size) }, (_, number) => `${study}-${number}`);
const start = new Date().setUTCHours(-24, 0, 0, 0);
const gains = {};
await Promise.all(
  Array.from({ length: AT_ONCE }, async () => {
    for (let id; (id = waiting.shift()); ) gains[id] = await seats.run({ now: start, random: randomFrom(id) }, teach, id);
  }),
);
if (!(await client.close(60_000))) throw new Error("the gateway did not take every event");
console.log(JSON.stringify(gains));
