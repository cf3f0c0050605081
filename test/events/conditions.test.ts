import { expect, onTestFinished, test, vi } from 'vitest';
import { bodyOf } from '../../agent/events/hooks/formats.js';
import { receiver } from '../support/receiver.js';
import { MINUTE, sandbox } from '../support/sandbox.js';
import { event, kill, outletsOf } from './outlets.js';

const DISKS = Array.from({ length: 8 }, (_, n) => `/data/${n}`);

/** Keeps the alerts that fire by their labels, as Alertmanager does. Only the timer that repeats alerts is fake. */
async function alertmanager(on: string[]) {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  onTestFinished(() => void vi.useRealTimers());
  const firing = new Set<string>();
  const { url, requests } = await receiver((response) => {
    const [{ labels, endsAt }] = requests.at(-1).body;
    firing[Date.parse(endsAt) > Date.now() ? 'add' : 'delete'](JSON.stringify(labels));
    response.end();
  });
  const received = async (count: number) => {
    const deadlineMs = performance.now() + 20_000;
    while (requests.length < count && performance.now() < deadlineMs) {
      await new Promise((resolve) => setTimeout(resolve, 20));
    }
  };
  return { firing, requests, received, box: sandbox({ hooks: [{ webhook: url, format: 'alertmanager', on }] }) };
}

test.for([
  ['node.pressure', 'node.recovered'],
  ['disk.stalled', 'disk.recovered'],
])('eight disks with %s are eight alerts, sent again while they last, and all resolved', async ([begin, end]) => {
  const { firing, received, box } = await alertmanager([begin]);
  const { outlets } = outletsOf(box);
  for (const path of DISKS) {
    outlets.send(event(begin, { path }));
  }
  outlets.send(event(begin, { path: '/last' }));
  outlets.send(event(end, { path: '/last' }));
  await received(10);
  expect(firing.size).toBe(8);

  firing.clear();
  vi.advanceTimersByTime(MINUTE);
  await received(18);
  expect(firing.size).toBe(8);

  for (const path of DISKS) {
    outlets.send(event(end, { path }));
  }
  await received(26);
  vi.advanceTimersByTime(MINUTE);
  await outlets.close(20_000);
  expect(firing.size).toBe(0);
});

test('pressure that began under an earlier run is sent again, once and not at every pass', async () => {
  const { firing, requests, box } = await alertmanager(['node.pressure']);
  const { outlets } = outletsOf(box);
  outlets.notePressure([{ setting: 'minFreeSpace', path: '/d', reason: 'short' }]);
  outlets.notePressure([{ setting: 'minFreeSpace', path: '/d', reason: 'short' }]);
  await outlets.close(20_000);
  expect(firing.size).toBe(1);
  expect(requests.length).toBe(1);
});

test('pressure that began in a pause is resolved after it', async () => {
  const { firing, requests, box } = await alertmanager(['node.pressure']);
  const { outlets } = outletsOf(box);
  outlets.send(event('node.pressure', { path: '/d', dryRun: true }));
  outlets.send(event('node.recovered', { path: '/d' }));
  await outlets.close(20_000);
  expect(requests.length).toBe(2);
  expect(firing.size).toBe(0);
});

test.for(['slack', 'alertmanager'] as const)('in %s, only a rehearsed kill says "would have"', (format) => {
  expect(JSON.stringify(bodyOf(format, kill({ dryRun: true })))).toContain('would have killed the task: too big');
  expect(JSON.stringify(bodyOf(format, kill()))).not.toContain('would have');
});
