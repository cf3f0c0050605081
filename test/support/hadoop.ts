/** Synthetic TaskTracker directories, and a reader that goes by the index alone, as Hadoop's does. */
import fs from 'node:fs';
import path from 'node:path';
import type { Sandbox } from './sandbox.js';

export const JOB = 'job_202601010000_0001';
export const attempt = (n: number, kind = 'm') => `attempt_202601010000_0001_${kind}_${String(n).padStart(6, '0')}_0`;
export const marker = (bytes: number) => `[tasklogs: ${bytes} bytes removed]\n`;

export function index(location: string, slices: Record<string, [number, number]> = {}): string {
  const line = (log: string) => `${log}:${(slices[log] ?? [0, 0]).join(' ')}\n`;
  return `LOG_DIR:${location}\n${['stdout', 'stderr', 'syslog'].map(line).join('')}`;
}

/** One JVM whose attempts wrote these texts, in turn, to each of `logs`. Returns the attempts' folders. */
export function reusedJvm(
  box: Sandbox,
  texts: string[],
  { parent = JOB, logs = ['syslog'], ageMs = 60_000, bare = false } = {},
): string[] {
  const folders = texts.map((_, n) => path.join(parent, attempt(n)));
  let start = 0;
  texts.forEach((text, n) => {
    const slices = Object.fromEntries(logs.map((log) => [log, [start, text.length]])) as Record<
      string,
      [number, number]
    >;
    const files =
      n > 0
        ? {}
        : { stdout: '', stderr: '', syslog: '', ...Object.fromEntries(logs.map((log) => [log, texts.join('')])) };
    box.write(folders[n], { ...files, 'log.index': index(bare ? attempt(0) : box.path(folders[0]), slices) }, ageMs);
    start += text.length;
  });
  return folders;
}

export function readAttempt(box: Sandbox, folder: string, log = 'syslog', name = 'log.index'): string {
  const [first, ...rest] = box.read(folder, name).split('\n');
  const [start, length] = rest
    .find((line) => line.startsWith(`${log}:`))
    .slice(log.length + 1)
    .split(' ')
    .map(Number);
  const bytes = fs.readFileSync(box.path(folder, '..', first.slice('LOG_DIR:'.length), log));
  return bytes.subarray(start, length === -1 ? undefined : start + length).toString();
}
