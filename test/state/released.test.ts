/** What release 0.1.0 stored opens whole. */
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { DAY, HOUR, jsonLines, lines, MINUTE, type Sandbox, sandbox, tasksOf } from '../support/sandbox.js';

const { state, cutLog } = JSON.parse(fs.readFileSync(new URL('state-0.1.0.json', import.meta.url), 'utf8'));
const STOPPED_MS = JSON.parse(state['last-pass.json']).timeMs;

/** The node as it was a minute after that daemon stopped. Birth times cannot be set, so the records get the new ones. */
function upgradedNode(): Sandbox {
  const box = sandbox({ task: { fileLimit: '1MiB', retainSize: '1KiB' }, jobCeiling: { retainSize: '1GiB' } });
  box.clock.step(STOPPED_MS + MINUTE - Date.now());
  for (const task of ['keep', 'live', 'going', 'held']) {
    box.write(task, { stdout: lines(2000) }, 2 * MINUTE);
  }
  box.write('quiet', { stdout: 'hi\n' }, 2 * DAY);
  box.write('flood', { stdout: cutLog }, 2 * MINUTE);
  const birthOf = (task: string) => {
    const { birthtimeNs = 0n } = fs.statSync(box.path(task), { bigint: true, throwIfNoEntry: false }) ?? {};
    return Number(birthtimeNs / 1_000_000_000n) * 1000 + Number(birthtimeNs % 1_000_000_000n) / 1e6;
  };
  const adapt = (text: string) =>
    text
      .replace(/"ROOT\/(\w+)","birthMs":[\d.]+/g, (_, task) => `"ROOT/${task}","birthMs":${birthOf(task)}`)
      .replaceAll('ROOT', box.root);
  box.write(
    '../.tasklogs',
    Object.fromEntries(Object.entries<string>(state).map(([name, text]) => [name, adapt(text)])),
  );
  return box;
}

test("jobs' own sizes, finish times, holds and cut logs all stand", async () => {
  const box = upgradedNode();
  expect(await box.pass()).toEqual([]);
  expect(box.read('flood/stdout')).toBe(cutLog);
  box.clock.advance(23 * HOUR);
  expect(await box.pass()).toEqual([]);
  box.clock.advance(2 * HOUR);
  expect(tasksOf(await box.pass(), 'logs.retired').sort()).toEqual(['flood', 'going', 'keep', 'live', 'quiet']);
  expect(box.read('held/stdout')).toBe(lines(2000));
});

test('the journal is read, and tells the stories of tasks that are gone', () => {
  const box = upgradedNode();
  fs.rmSync(box.path('flood'), { recursive: true });
  expect(jsonLines(box.cli('events --json').stdout)).toHaveLength(jsonLines(state['events.jsonl']).length);
  expect(box.cli('explain old').stdout).toContain('it was retired at');
  expect(box.cli('explain flood').stdout).toContain('it was killed at');
});

test('a truncation that 0.1.0 had committed and not finished is finished', async () => {
  const box = sandbox({ task: { retainSize: '1KiB' } });
  const directory = box.write('t', { '.tasklogs-log': lines(2000), stdout: cutLog });
  const stampOf = (name: string) => {
    const { ino, size, mtimeNs } = fs.statSync(`${directory}/${name}`, { bigint: true });
    return `${ino} ${size} ${Number(mtimeNs / 1_000_000_000n) * 1000 + Number(mtimeNs % 1_000_000_000n) / 1e6}`;
  };
  const commit = { log: 'stdout', original: stampOf('.tasklogs-log'), staged: stampOf('stdout'), indexes: [] };
  box.write('t', { '.tasklogs-commit': JSON.stringify(commit) });
  await box.pass();
  expect(box.list('t')).toEqual(['stdout']);
  expect(box.read('t/stdout')).toBe(cutLog);
});
