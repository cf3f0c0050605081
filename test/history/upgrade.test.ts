/** archive-0.1.0.json holds an archive that commit b1ab7f3 made of synthetic jobs, and what its search then printed. */
import path from 'node:path';
import { expect, test } from 'vitest';
import old from './archive-0.1.0.json' with { type: 'json' };
import { STORAGES, storageFor } from './faults.js';
import { DAY_MS, makeJob, readTree, Site, writeFiles } from './fixtures.js';

const FULL_NAME = 'nightly report for sales, north and south, with returns';

function oldSite(storage: string): Site {
  const site = new Site({}, storageFor(storage));
  writeFiles(site.done, old.files);
  return site;
}

test.for(STORAGES)('%s: an archive of 0.1.0 opens whole, is found sound, and is added to', async (storage) => {
  const site = oldSite(storage);
  const inDone = (file: string): string => path.join(site.done, file);
  const jobs = old.jobs.map((job) => ({
    ...job,
    attempt: null,
    path: inDone(job.path),
    confPath: inDone(job.confPath),
  }));
  expect(await site.search()).toEqual(jobs);
  expect(await site.verify()).toEqual([]);
  expect(readTree(site.done)).toEqual(old.files);
  for (const { job } of jobs) {
    await site.restore(job, site.at(site.incoming));
  }
  site.put(makeJob(99));
  expect(await site.addIncoming()).toMatchObject({ added: 1, present: jobs.length, left: [] });
  site.nowMs += DAY_MS;
  await site.maintain();
  expect((await site.search()).slice(1)).toEqual(jobs);
  expect(await site.verify()).toEqual([]);
});

test('a repair gives its jobs the full names that only their content has', async () => {
  const site = oldSite('local');
  expect(await site.ids({ name: FULL_NAME, user: 'bob' })).toEqual([]);
  await site.verify(true);
  expect(await site.ids({ name: FULL_NAME, user: 'bob' })).toHaveLength(1);
  expect(await site.verify()).toEqual([]);
});
