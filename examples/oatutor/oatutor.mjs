// Loads OATutor's own logger, Platform, BKT and heuristic from a checkout, with the README's edits made in memory.
// Every package that they import, Firebase's among them, is a stub, and they get no `fetch`.
import { readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { compileFunction } from "node:vm";

const ts = createRequire(import.meta.url)("typescript");
const HERE = dirname(fileURLToPath(import.meta.url));
const GLUE = join(HERE, "tutorloop.js");
const CLIENT = join(HERE, "../../tutorloop/client.ts");
const EDITS = {
  "Firebase.js": [
    [/^/, 'import { client, report } from "../tutorloop/tutorloop.js";\n'],
    [/constructor\(.*\{/, "$& this.student = client.student(oats_user_id);"],
    [/async writeData\(.*\{/, "$& report(this.student, data);"],
  ],
  "Platform.js": [
    [/^/, 'import { choose } from "../tutorloop/tutorloop.js";\n'],
    [/_nextProblem = /, "$&async "],
    [/this\._nextProblem\(/g, "await $&"],
    [/if \(chosenProblem\) \{/, "$& chosenProblem = await choose(chosenProblem, problems, this.completedProbs, context);"],
    [/^class Platform/m, "export $&"], // only for this driver
  ],
};

const inert = new Proxy(function () {}, { get: () => inert, apply: () => inert });
const React = {
  createContext: inert,
  Component: class {
    constructor(props) {
      this.props = props;
    }
    setState(change) {
      Object.assign(this.state, change);
    }
  },
};
const json = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));

/** `globals` replace those of the same name, in OATutor, the glue and the client. */
export function loadOATutor(code, content, lessonId, globals) {
  const problems = readProblems(content, lessonId);
  const modules = new Map();

  function resolve(from, name) {
    if (name === "react") return React;
    if (name.endsWith("/tutorloop.js")) return load(GLUE);
    if (from === GLUE) return { Client: patient(load(CLIENT).Client) };
    if (name.startsWith("@generated/")) return problems;
    if (name.endsWith("/coursePlans.json")) return json(content, "coursePlans.json");
    if (name === "@common/global-config") return load(join(code, "common/global-config.js"));
    if (!/^\..*\/(config|cleanObject|getBuildType)(\.js)?$/.test(name)) return inert;
    return load(join(dirname(from), name.replace(/(\.js)?$/, ".js")));
  }

  function load(path) {
    if (!modules.has(path)) {
      const module = { exports: {} };
      const offline = path === CLIENT ? {} : { fetch: undefined, console: inert };
      const scope = { ...globals, ...offline, module, exports: module.exports, require: (name) => resolve(path, name) };
      compileFunction(compile(path), Object.keys(scope), { filename: path })(...Object.values(scope));
      modules.set(path, module.exports);
    }
    return modules.get(path);
  }

  const source = (path) => load(join(code, "src", path));
  return {
    problems,
    lesson: source("config/config.js").findLessonById(lessonId),
    skillModel: json(content, "skillModel.json"),
    bktParams: source("util/cleanObject.js").cleanObjectKeys(json(content, "bkt-params/defaultBKTParams.json")),
    Firebase: source("components/Firebase.js").default,
    Platform: source("platform-logic/Platform.js").Platform,
    updateBKT: source("models/BKT/BKT-brain.js").default,
    heuristic: source("models/BKT/problem-select-heuristics/defaultHeuristic.js").heuristic,
    client: load(GLUE).client,
  };
}

/** A whole class shares one process here, and a busy machine must not change what it is taught. */
function patient(Client) {
  return class extends Client {
    constructor(url, options) {
      super(url, { ...options, timeoutMs: 60_000 });
    }
  };
}

function compile(path) {
  let text = readFileSync(path, "utf8");
  for (const [pattern, replacement] of EDITS[basename(path)] ?? []) {
    if (text.search(pattern) < 0) throw new Error(`${path} has no ${pattern}; check out the commit in README.md`);
    text = text.replace(pattern, replacement);
  }
  const compilerOptions = { module: "commonjs", target: "es2022", jsx: "react", esModuleInterop: true };
  return ts.transpileModule(text, { compilerOptions, fileName: path.replace(/\.js$/, ".jsx") }).outputText;
}

/** One lesson's problems, in the shape that OATutor's build gives them. */
function readProblems(content, lessonId) {
  const folders = (path) => readdirSync(path, { withFileTypes: true }).filter((entry) => entry.isDirectory());
  const pool = join(content, "content-pool");
  const all = folders(pool).map(({ name }) => json(pool, name, `${name}.json`));
  const problems = all.filter((problem) => problem.lessonId === lessonId);
  if (!problems.length) throw new Error(`${pool} has no problem of the lesson ${lessonId}; see coursePlans.json`);
  return problems.map((problem) => {
    const folder = join(pool, problem.id, "steps");
    const steps = folders(folder).map(({ name }) => ({
      ...json(folder, name, `${name}.json`),
      hints: { DefaultPathway: json(folder, name, "tutoring", `${name}DefaultPathway.json`) },
    }));
    return { ...problem, steps };
  });
}
