// Simulated students. The planted effect: a problem teaches most when it is neither too hard nor too easy.
// Knowledge and difficulty are in logits, and neither is ever sent.
import { createHash } from "node:crypto";

const BEST_GAIN = 0.5;
const TEST_ITEMS_PER_SKILL = 10;
const CHOICE_GUESS = 0.25;

const sigmoid = (x) => 1 / (1 + Math.exp(-x));
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const normal = (random) => Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());

/** A seeded stand-in for Math.random: the sfc32 generator. */
export function randomFrom(seed) {
  const digest = createHash("sha256").update(seed).digest();
  let [a, b, c, count] = [0, 4, 8, 12].map((at) => digest.readInt32BE(at));
  return () => {
    const drawn = (a + b + count++) | 0;
    [a, b, c] = [b ^ (b >>> 9), (c + (c << 3)) | 0, (((c << 21) | (c >>> 11)) + drawn) | 0];
    return (drawn >>> 0) / 2 ** 32;
  };
}

/** By problem id. Those whose authors wrote more hints for a step are harder, give or take what nothing shows. */
export function plantDifficulty(problems, random) {
  const hints = problems.map(({ steps }) => mean(steps.map((step) => step.hints.DefaultPathway.length)));
  const spread = Math.sqrt(mean(hints.map((count) => (count - mean(hints)) ** 2))) || 1;
  return new Map(problems.map(({ id }, at) => [id, (hints[at] - mean(hints)) / spread + 0.3 * normal(random)]));
}

export class Student {
  constructor(skills, difficulty, random) {
    const ability = normal(random) - 0.5;
    this.knowledge = new Map(skills.map((skill) => [skill, ability + 0.5 * normal(random)]));
    this.difficulty = difficulty;
    this.random = random;
  }

  /** Each hint that was read adds a logit, for this step alone. */
  answers(problem, step, hintsRead) {
    const known = mean(step.knowledgeComponents.map((skill) => this.knowledge.get(skill) ?? 0));
    const guess = step.problemType === "MultipleChoice" ? CHOICE_GUESS : 0;
    return this.random() < guess + (1 - guess) * sigmoid(known + hintsRead - this.difficulty.get(problem.id));
  }

  /** A long problem teaches no more than a short one. */
  learnFrom({ id, steps }) {
    const skills = new Set(steps.flatMap((step) => step.knowledgeComponents).filter((s) => this.knowledge.has(s)));
    for (const skill of skills) {
      const known = this.knowledge.get(skill);
      const fit = Math.exp(-((known - this.difficulty.get(id)) ** 2) / 2);
      this.knowledge.set(skill, known + (BEST_GAIN * fit) / skills.size);
    }
  }

  /** The share of the test that the student would get right, without its noise. */
  trueScore() {
    return mean([...this.knowledge.values()].map(sigmoid));
  }

  /** Points, and full marks. */
  sitTest() {
    const items = [...this.knowledge.values()].flatMap((known) => Array(TEST_ITEMS_PER_SKILL).fill(sigmoid(known)));
    return [items.filter((chance) => this.random() < chance).length, items.length];
  }
}
