import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { crashAfter, STORAGES, storageFor } from './faults.js';
import { DAY_MS, makeJob, readTree, Site, writeFiles } from './fixtures.js';

const JOB = makeJob(1, { crc: true });

async function archived(storage: string) {
  const site = new Site({ shortNames: true }, storageFor(storage));
  site.put(JOB, makeJob(2));
  await site.maintain();
  site.nowMs += DAY_MS;
  await site.maintain();
  return { site, target: path.join(site.base, 'new/directory') };
}

test.for(STORAGES)(
  '%s: killed at any point and run again, it gives each file its name, the history last',
  async (storage) => {
    const { site, target } = await archived(storage);
    const before = readTree(site.done);
    const visible = () => Object.entries(readTree(target)).filter(([name]) => !name.startsWith('.tasklogs-'));
    for (let allowed = 0; await crashAfter(site, allowed, () => site.restore(JOB.id, site.at(target))); allowed++) {
      expect(JOB.files).toMatchObject(Object.fromEntries(visible()));
      expect(fs.existsSync(path.join(target, JOB.history))).toBe(visible().length === 4);
    }
    expect(Object.fromEntries(visible())).toEqual(JOB.files);
    expect(readTree(site.done)).toEqual(before);
  },
);

test('overwrites nothing, and refuses a job that is not there and a directory in the archive', async () => {
  const { site, target } = await archived('local');
  writeFiles(target, { [JOB.history]: 'mine' });
  await expect(site.restore(JOB.id, target)).rejects.toThrow(`${JOB.history} is there already`);
  expect(readTree(target)).toEqual({ [JOB.history]: 'mine' });
  await expect(site.restore('job_9_9', `${target}2`)).rejects.toThrow('job_9_9 is not in the archive');
  expect(fs.existsSync(`${target}2`)).toBe(false);
  await expect(site.restore(JOB.id, `${site.done}/x`)).rejects.toThrow('is in the archive');
});
