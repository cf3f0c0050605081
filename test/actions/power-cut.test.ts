/** The filesystem is shut down, losing all that was not synced, at each step of a cut. */
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { rootOnDisk } from '../support/disks.js';
import { JOB, marker, readAttempt, reusedJvm } from '../support/hadoop.js';
import { sandbox } from '../support/sandbox.js';
import { intercepting } from '../support/seam.js';

const TEXTS = ['A'.repeat(9000), 'B'.repeat(100), 'C'.repeat(7000)];
const TAILS = [marker(4000) + 'A'.repeat(5000), 'B'.repeat(100), marker(2000) + 'C'.repeat(5000)];

test.for(['ext4', 'xfs'] as const)('on %s, every attempt reads its own tail afterwards', async (kind, context) => {
  const box = sandbox();
  const disk = rootOnDisk(box, context, kind);
  box.configure({ layout: 'hadoop', task: { retainSize: 5000 } });
  let cuts = 0;
  for (let isReached = true; isReached; cuts++) {
    fs.rmSync(box.path(JOB), { recursive: true, force: true });
    const folders = reusedJvm(box, TEXTS);
    execFileSync('sync', ['-f', disk]);
    let calls = 0;
    // With -f, the names and sizes so far reach the disk, and no file's content does. Without, nothing does.
    const shutDown = () => void execFileSync('xfs_io', ['-x', '-c', cuts % 2 ? 'shutdown -f' : 'shutdown', disk]);
    await intercepting(
      () => (calls++ === Math.floor(cuts / 2) ? shutDown() : undefined),
      () => box.pass(),
    );
    isReached = calls > Math.floor(cuts / 2);
    if (!isReached) {
      shutDown();
    }
    execFileSync('umount', [disk]);
    execFileSync('mount', ['-o', 'loop', `${disk}.img`, disk]);
    await box.pass();
    expect(
      folders.map((folder) => readAttempt(box, folder)),
      `after power cut ${cuts}`,
    ).toEqual(TAILS);
    expect(
      fs.readdirSync(box.root, { recursive: true }).filter((name) => /\.tasklogs-|recovered/.test(String(name))),
    ).toEqual([]);
  }
  expect(cuts).toBeGreaterThan(40);
});
