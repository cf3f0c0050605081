// The jobs that the history benchmarks use, and how they time a process.
import { spawnSync } from 'node:child_process';

const DAY_MS = 86_400_000;
const FIRST_MS = Date.parse('2024-01-01');
const USERS = 200;
const RUNS = 5;
export const USER = 'user042';

export function fileNames(serial, jobsPerDay) {
  const job = `job_${FIRST_MS}_${String(serial + 1).padStart(4, '0')}`;
  const user = `user${String(serial % USERS).padStart(3, '0')}`;
  const finish = finishMs(serial, jobsPerDay);
  const fields = [finish - 90_000, user, `daily+report+${serial % 997}`, finish, 12, 3, 'SUCCEEDED', 'default'];
  return [`${job}-${fields.join('-')}-${finish - 80_000}.jhist`, `${job}_conf.xml`];
}

export function finishMs(serial, jobsPerDay) {
  return FIRST_MS + Math.floor((serial / jobsPerDay) * DAY_MS);
}

export function median(measure) {
  return Array.from({ length: RUNS }, measure).sort((a, b) => a.seconds - b.seconds)[Math.floor(RUNS / 2)];
}

export function run(command, args) {
  const startMs = performance.now();
  const { status, error, stdout, stderr } = spawnSync(command, args, { encoding: 'utf8', maxBuffer: 2 ** 28 });
  const seconds = (performance.now() - startMs) / 1000;
  if (status !== 0) {
    throw new Error(`${command} failed: ${error?.message ?? stderr}`);
  }
  return { seconds, stdout, stderr, lines: stdout.split('\n').length - 1 };
}
