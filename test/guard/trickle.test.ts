import fs from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { look } from '../../agent/linux/sys.js';
import { sandbox } from '../support/sandbox.js';
import { allocate, guardOf, LIMIT_BYTES, MOST_PAST_BYTES } from './fake-clock.js';

/** A task that has added a byte at every look for three seconds. `trickle` goes on until a time, or until a report. */
async function tricklingTask(fileLimit = LIMIT_BYTES) {
  const box = sandbox({ task: { fileLimit, onLimit: 'warn', warnAt: 'off' } });
  box.shell('t', 'exec 2>stderr >stdout; echo hi; exec sleep 60');
  await box.grownTo('t/stdout', 1);
  // Its directory's ctime counts only once that is a while ago.
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 5000 });
  onTestFinished(() => void vi.useRealTimers());
  const { guard, reports, quiet, clock, step } = guardOf(box, 't/stdout');
  let bytes = 3;
  const trickle = (untilMs: number, eachTime = () => undefined) => {
    while (clock.nowMs < untilMs && reports.length === 0) {
      eachTime();
      step(++bytes, 4);
    }
  };
  trickle(3000);
  const task = { address: { root: box.root, parent: '', name: 't' }, isRunning: true, sizeBytes: 4096 };
  const pass = () => guard.follow({ tasks: [task], disks: [] } as never);
  return { box, reports, quiet, clock, trickle, pass };
}

test('a task that writes a line now and then is not listed at every look', async () => {
  const { trickle } = await tricklingTask();
  const list = vi.spyOn(look, 'list');
  onTestFinished(() => list.mockRestore());
  trickle(5000);
  expect(list.mock.calls.length).toBeLessThan(5);
});

const FLOODS = {
  'in the same log': (box) => fs.openSync(box.path('t/stdout'), 'r+'),
  'in another of its logs': (box) => fs.openSync(box.path('t/stderr'), 'r+'),
  'in a new log': (box) => fs.openSync(box.path('t/new.log'), 'w'),
  'in a new directory': (box) => (fs.mkdirSync(box.path('t/sub')), fs.openSync(box.path('t/sub/new.log'), 'w')),
  'in a log that it has unlinked': (box) => {
    const fd = fs.openSync(box.path('t/stderr'), 'r+');
    fs.rmSync(box.path('t/stderr'));
    return fd;
  },
};

test.for(Object.keys(FLOODS))('a flood %s, beside the trickle, is seen as soon as any other', async (where) => {
  const { box, reports, clock, trickle } = await tricklingTask();
  const fd = FLOODS[where](box);
  onTestFinished(() => fs.closeSync(fd));
  const startMs = clock.nowMs;
  trickle(startMs + 40, () => void allocate(fd, 0, 0, 1 + Math.floor((clock.nowMs - startMs) * 4e6)));
  expect(reports[0].sizeBytes - LIMIT_BYTES).toBeLessThanOrEqual(MOST_PAST_BYTES);
});

test('a limit in the middle of a block is met to the byte', async () => {
  const { reports, trickle } = await tricklingTask(14_000);
  trickle(60_000);
  expect(reports[0].sizeBytes).toBeLessThan(14_005);
});

test('passes inspect a task that trickles only every sixth time, until it writes more', async () => {
  const { box, quiet, clock, trickle, pass } = await tricklingTask();
  const quietAfterPass = () => (pass(), quiet.length);
  expect(Array.from({ length: 7 }, quietAfterPass)).toEqual([1, 1, 1, 1, 1, 0, 1]);
  fs.appendFileSync(box.path('t/stderr'), 'x'.repeat(100_000));
  trickle(clock.nowMs + 20);
  expect(quiet).toEqual([]);
  trickle(clock.nowMs + 200);
  expect(quietAfterPass()).toBe(0);
});
