import { execFileSync } from 'node:child_process';
import { writeFiles } from '../harness.mjs';

export const HADOOP = { roots: [{ path: 'userlogs', layout: 'hadoop' }] };
const PER_JOB = 100;

export function attemptPath(root, n) {
  const job = `202601010000_${String(Math.floor(n / PER_JOB)).padStart(4, '0')}`;
  return `${root}/job_${job}/attempt_${job}_m_${String(n % PER_JOB).padStart(6, '0')}_0`;
}

/** Sealed attempts, 100 to a job, each with three logs and an index. */
export function writeAttempts(root, from, to, ageMs) {
  for (let n = from; n < to; n++) {
    const index = `LOG_DIR:${attemptPath(root, n)}\nstdout:0 0\nstderr:0 0\nsyslog:0 5\n`;
    writeFiles(
      attemptPath(root, n),
      { stdout: '', stderr: '', syslog: 'done\n', 'log.index': index },
      { ageMs, mode: 0o444 },
    );
  }
  execFileSync('sync', ['-f', root]);
}

export function seconds(program, ...args) {
  const startMs = performance.now();
  execFileSync(program, args, { stdio: ['ignore', 'ignore', 'inherit'] });
  return (performance.now() - startMs) / 1000;
}

export const mib = (bytes) => `${(bytes / 2 ** 20).toFixed(bytes < 2 ** 25 ? 1 : 0)} MiB`;
