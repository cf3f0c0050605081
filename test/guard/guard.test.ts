/** The guard by a fake clock, against a fake writer whose log grows by that clock. */
import fs from 'node:fs';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, onTestFinished, test } from 'vitest';
import { loadConfig } from '../../agent/config/load.js';
import { Guard } from '../../agent/guard/guard.js';
import { bind } from '../../agent/linux/sys.js';
import { checkRoot } from '../../agent/tasks/check-root.js';
import { setupOf } from '../../agent/tasks/context.js';
import { IS_ROOT, isAlive, MiB, type Sandbox, sandbox, until } from '../support/sandbox.js';
import { startStep } from '../support/slurm.js';

const allocate = bind('int fallocate(int, int, int64_t, int64_t)');
const LIMIT_BYTES = 64 * MiB;
/** A quarter of a millisecond at 4 GB a second, and a block. */
const MOST_PAST_BYTES = 1_000_000 + 4096;

/** `step` gives `log` a size, lets the guard do what is due, and moves the clock on as far as the guard would sleep. */
function guardOf(box: Sandbox, log: string) {
  const fd = fs.openSync(box.path(log), 'r+');
  const config = loadConfig(box.file);
  const roots = [checkRoot({ root: config.roots[0], acts: false }).usable];
  const setup = setupOf({ config, configVersion: 0, roots, jumps: [], mode: 'enforce' });
  const reports = [];
  const ignore = () => undefined;
  const host = {
    tell: ({ report, comment }) => (report || comment) && reports.push(report ?? comment),
    act: ignore,
    remember: ignore,
    report: ignore,
    askForPass: ignore,
    noteSilent: ignore,
  };
  const clock = { nowMs: 0, monotonicMs: () => clock.nowMs, wallMs: () => Date.now() };
  const guard = new Guard(host as never, clock, setup);
  onTestFinished(() => (guard.close(), fs.closeSync(fd)));
  guard.configure(setup, []);
  const step = (bytes: number, mostMs = Infinity) => {
    allocate(fd, 0, 0, Math.max(3, Math.floor(Math.min(bytes, 3 * LIMIT_BYTES))));
    clock.nowMs += Math.min(Math.max(guard.tick(), 0.01), mostMs);
  };
  return { guard, reports, clock, step };
}

/** `bytesAt` is the log's size at a time. Returns how far past its limit it was when the guard saw that, and how often it looked. */
async function watchWriter(bytesAt: (ms: number) => number): Promise<{ pastBytes: number; ticks: number }> {
  const box = sandbox({ task: { fileLimit: LIMIT_BYTES, onLimit: 'warn', warnAt: 'off' } });
  box.shell('t', 'exec >stdout; echo hi; exec sleep 60');
  await box.grownTo('t/stdout', 1);
  const { reports, clock, step } = guardOf(box, 't/stdout');
  let ticks = 0;
  for (; reports.length === 0; ticks++) {
    step(bytesAt(clock.nowMs));
  }
  return { pastBytes: reports[0].sizeBytes - LIMIT_BYTES, ticks };
}

test.for([4e9, 1e9, 3e8, 5e7])(
  'at %d bytes a second, it looks again before the limit is passed by 1 MB',
  async (rate) => {
    const { pastBytes } = await watchWriter((ms) => (ms * rate) / 1000);
    expect(pastBytes).toBeLessThanOrEqual(MOST_PAST_BYTES);
  },
);

test.for([0, 0.5, 0.99])(
  'the same for a task that waits at %d of its limit, and then floods at any moment',
  async (share) => {
    for (const startMs of [3.3, 150.7]) {
      const { pastBytes } = await watchWriter((ms) => share * LIMIT_BYTES + Math.max(0, ms - startMs) * 4e6);
      expect(pastBytes).toBeLessThanOrEqual(MOST_PAST_BYTES);
    }
  },
);

test('a task that is far from its limit is looked at seldom', async () => {
  const { ticks } = await watchWriter((ms) => (ms < 1000 ? ms : 2 * LIMIT_BYTES));
  expect(ticks).toBeLessThan(200);
});

test.skipIf(!IS_ROOT)(
  "a quiet job is not killed between inspections for another's flood in its output file",
  async () => {
    const box = sandbox({ layout: 'slurm', task: { fileLimit: 4 * MiB, warnAt: 'off' } });
    box.write('', { '.tasklogs-root': '' });
    const job = startStep(box, 'echo $$; exec sleep 60');
    const pid = await box.pidIn(job.output);
    const { reports, clock, step } = guardOf(box, job.output);
    while (clock.nowMs < 150) {
      step(clock.nowMs * 1e6, 1);
    }
    expect(reports).toEqual([]);
    expect(isAlive(pid)).toBe(true);
  },
);

test('a run that ends just short of its limit is not killed for the first line of the next', async () => {
  const box = sandbox({ task: { fileLimit: LIMIT_BYTES, warnAt: 'off' } });
  const first = box.shell('t', 'exec >>stdout; echo hi; exec sleep 60');
  await box.grownTo('t/stdout', 1);
  const { reports, clock, step } = guardOf(box, 't/stdout');
  while (clock.nowMs * 1e6 < LIMIT_BYTES - MiB) {
    step(clock.nowMs * 1e6, 1);
  }
  first.kill('SIGKILL');
  await until(() => !isAlive(first.pid));
  const second = box.shell('t', 'exec >>stdout; touch started; exec sleep 60');
  await until(() => box.exists('t/started'));
  while (clock.nowMs < 200) {
    step(LIMIT_BYTES + 4096, 1);
  }
  expect(reports).toEqual([]);
  expect(isAlive(second.pid)).toBe(true);
});

test('of a task that has finished, it keeps nothing that grows with its files', () => {
  const box = sandbox({ timing: { finishedAfter: '0s' } });
  box.write('other', { stdout: '' });
  const { guard, step } = guardOf(box, 'other/stdout');
  setFlagsFromString('--expose-gc');
  const heapAfter = (names: string[]) => {
    const follow = (isRunning: boolean) => {
      const tasks = names.map((name) => ({ address: { root: box.root, parent: '', name }, isRunning, sizeBytes: 0 }));
      guard.follow({ tasks, disks: [] } as never);
      names.forEach(() => [step(0), step(0)]);
    };
    const writers = names.map((name) => {
      box.write(name, Object.fromEntries(Array.from({ length: 3000 }, (_, n) => [`${n}.log`, ''])), 60_000);
      return fs.openSync(box.path(name, '0.log'), 'a');
    });
    follow(true);
    writers.forEach((fd) => fs.closeSync(fd));
    follow(false);
    expect(guard.taskCount).toBeGreaterThanOrEqual(names.length);
    runInNewContext('gc()');
    return process.memoryUsage().heapUsed;
  };
  const before = heapAfter(['a']);
  expect(heapAfter(['a', 'b', 'c', 'd']) - before).toBeLessThan(MiB);
});
