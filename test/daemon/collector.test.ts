import { setImmediate } from 'node:timers/promises';
import { getHeapStatistics } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { expect, test, vi } from 'vitest';
import { BurstCollector, tuneCollector } from '../../agent/daemon/collector.js';

vi.mock('node:vm', { spy: true });

test.for([
  ['twice, when a burst has drained', [10, 30_000, 9000, 500, 10, 9, 8], [500, 10]],
  ['after each of two bursts', [30_000, 10, 9, 5000, 20, 19], [10, 9, 20, 19]],
  ['no more once the next burst has begun', [30_000, 10, 9000, 9000], [10]],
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

test('the pages of a burst are given back, though a few objects on each live on', () => {
  tuneCollector('long');
  const collector = new BurstCollector();
  const burst = Array.from({ length: 1_000_000 }, (_, n) => ({ n, pair: [n, n] }));
  const survivors = burst.filter(({ n }) => n % 200 === 0);
  const fullBytes = getHeapStatistics().total_physical_size;
  burst.length = 0;
  collector.noteTasks(30_000);
  collector.collectIfOver(0);
  collector.collectIfOver(0);
  expect(fullBytes - getHeapStatistics().total_physical_size).toBeGreaterThan(50 * 2 ** 20);
  expect(survivors).toHaveLength(5000);
});
