import { setImmediate } from 'node:timers/promises';
import { runInNewContext } from 'node:vm';
import { expect, test, vi } from 'vitest';
import { BurstCollector, tuneCollector } from '../../agent/daemon/collector.js';

vi.mock('node:vm', { spy: true });

test.for([
  ['once, when a burst has drained', [10, 30_000, 9000, 500, 10, 10], [500]],
  ['after each of two bursts', [30_000, 10, 5000, 20], [10, 20]],
  ['nothing while many tasks are left', [30_000, 9000, 3000], []],
  ['nothing on a node with its usual tasks', [100, 1100, 100, 1500, 0], []],
] as const)('the guard collects %s', ([, counts, expected]) => {
  const collector = new BurstCollector();
  const collectedAt = counts.filter((tasks) => {
    vi.mocked(runInNewContext).mockClear();
    collector.noteTasks(tasks);
    collector.collectIfOver(tasks);
    return vi.mocked(runInNewContext).mock.calls.length > 0;
  });
  expect(collectedAt).toEqual(expected);
});

test('a collection frees garbage in a thread that is older than the flags', async () => {
  tuneCollector('long');
  const collector = new BurstCollector();
  const garbage = new WeakRef({});
  await setImmediate();
  collector.noteTasks(30_000);
  collector.collectIfOver(0);
  expect(garbage.deref()).toBeUndefined();
});
