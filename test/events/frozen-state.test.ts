import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { disk } from '../support/disks.js';
import { receiver } from '../support/receiver.js';
import { jsonLines, type Sandbox, sandbox, until } from '../support/sandbox.js';
import { event, kill, outletsOf } from './outlets.js';

/** Another process thaws the disk in the end, so that a call that blocks this one fails the test and does not hang it. */
function freeze(box: Sandbox, mount: string) {
  const thaw = () => spawnSync('fsfreeze', ['--unfreeze', mount]);
  box.spawn('sh', ['-c', 'sleep 40; fsfreeze --unfreeze "$0"', mount], { stdio: 'ignore' });
  box.cleanups.push(thaw);
  execFileSync('fsfreeze', ['--freeze', mount]);
  return thaw;
}

const journal = (mount: string) => jsonLines(fs.readFileSync(`${mount}/state/events.jsonl`, 'utf8'));

test('while stateDir is frozen hooks are called and closing ends; the thaw brings the journal', async (context) => {
  const { url, requests } = await receiver();
  const box = sandbox();
  const mount = disk(box, context, 'ext4');
  box.configure({ stateDir: `${mount}/state`, hooks: [{ webhook: url }, { exec: ['touch', `${box.dir}/hooked`] }] });
  const { outlets } = outletsOf(box);
  outlets.send(kill({ task: 'before' }));
  await outlets.flush(20_000);
  const thaw = freeze(box, mount);

  outlets.send(kill({ task: 'during' }));
  await until(() => requests.length === 2 && box.exists('../hooked'));
  await outlets.flush(10);
  await outlets.close(10);
  expect(journal(mount).map(({ task }) => task)).toEqual(['before']);
  thaw();
  await outlets.flush(20_000);
  expect(journal(mount).map(({ task }) => task)).toEqual(['before', 'during']);
});

test('a start on a frozen stateDir sends new alerts at once, and saved ones that still hold at the thaw', async (context) => {
  let isUp = false;
  const { url, requests } = await receiver((response) => response.writeHead(isUp ? 200 : 503).end());
  const box = sandbox();
  const mount = disk(box, context, 'ext4');
  const hooks = [{ webhook: url, format: 'alertmanager', on: ['task.killed', 'node.pressure'] }];
  box.configure({ stateDir: `${mount}/state`, hooks });
  const { outlets: first, writer } = outletsOf(box);
  first.send(event('node.pressure', { path: '/d' }));
  first.send(kill({ reason: 'saved' }));
  await until(() => requests.length > 0);
  await first.close(0);
  await writer.idle();

  isUp = true;
  requests.length = 0;
  const thaw = freeze(box, mount);
  const { outlets } = outletsOf(box);
  outlets.send(event('node.recovered', { path: '/d', reason: 'recovered' }));
  await until(() => requests.length === 1);
  thaw();
  await outlets.close(20_000);
  expect(requests.map(({ body }) => body[0].annotations.summary)).toEqual(['recovered', 'saved']);
});

test('the lines that wait for a frozen disk are bounded, and the rest are counted', async (context) => {
  const box = sandbox();
  const mount = disk(box, context, 'ext4');
  box.configure({ stateDir: `${mount}/state` });
  const thaw = freeze(box, mount);
  const { outlets } = outletsOf(box);
  for (let n = 0; n < 2000; n++) {
    outlets.send(kill({ reason: 'x'.repeat(10_000) }));
  }
  expect(outlets.droppedLines).toBeGreaterThan(300);
  thaw();
  await outlets.flush(20_000);
  expect(journal(mount).length).toBe(2000 - outlets.droppedLines);
});
