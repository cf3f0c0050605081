import fs from 'node:fs';
import path from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { historyQueryOf, listJobFiles, readJobFile } from '../../agent/reports/history.js';
import { STORAGES, storageFor } from './faults.js';
import { DAY_MS, makeJob, NOW_MS, Site } from './fixtures.js';

async function indexesRead(work: () => Promise<unknown>): Promise<string[]> {
  const names = new Set<string>();
  const { readSync } = fs;
  const spy = vi.spyOn(fs, 'readSync').mockImplementation((fd, ...rest) => {
    names.add(path.basename(fs.readlinkSync(`/proc/self/fd/${fd}`)));
    return readSync(fd, ...rest);
  });
  await work().finally(() => spy.mockRestore());
  return [...names].filter((name) => name.endsWith('index'));
}

test('a search of one day, or for the newest job, reads one index', async () => {
  const site = new Site();
  const jobs = [1, 2, 3].map((days) => makeJob(days, { finishMs: NOW_MS - days * DAY_MS }));
  site.put(...jobs);
  await site.add([site.incoming], { byFinishDate: true });
  const day = { sinceMs: Date.parse('2024-03-08'), untilMs: Date.parse('2024-03-09') };
  expect(await site.ids(day)).toEqual([jobs[1].id]);
  expect(await indexesRead(() => site.search(day))).toEqual(['2024-03-08.index']);
  expect(await indexesRead(() => site.search({ limit: 1 }))).toEqual(['2024-03-09.index']);
});

test('a job filed long after it finished is found by its time, in its place in the order', async () => {
  const site = new Site();
  const [recent, ancient] = [makeJob(1), makeJob(2, { finishMs: Date.parse('2020-01-05T10:00Z') })];
  for (const job of [recent, ancient]) {
    site.put(job);
    await site.maintain();
    site.nowMs += DAY_MS;
  }
  await site.maintain();
  expect(site.list()).toContain('2024-03-11.2020-01-05..2020-01-05.index');
  expect(await site.ids()).toEqual([recent.id, ancient.id]);
  expect(await site.ids({ untilMs: Date.parse('2021-01-01') })).toEqual([ancient.id]);
});

test('an index of many read buffers gives every match', async () => {
  const site = new Site();
  const jobs = Array.from({ length: 1500 }, (_, serial) => makeJob(serial, { user: serial % 3 ? 'default' : 'bob' }));
  site.put(...jobs);
  await site.maintain();
  site.nowMs += DAY_MS;
  await site.maintain();
  const ids = (user: string) => jobs.flatMap((job) => (job.user === user ? [job.id] : [])).reverse();
  expect(await site.ids({ user: 'bob' })).toEqual(ids('bob'));
  expect(await site.ids({ user: 'default', limit: 7 })).toEqual(ids('default').slice(0, 7));
});

test('a part of a name matches in any case, and a glob only the whole name in its own', async () => {
  const site = new Site();
  const [sleep, other] = [makeJob(1, { name: 'Sleep job' }), makeJob(2)];
  site.put(sleep, other);
  await site.maintain();
  expect(await site.ids(historyQueryOf({ nameHas: 'sleep' }, NOW_MS, ''))).toEqual([sleep.id]);
  expect(await site.ids({ name: 'sleep*' })).toEqual([]);
  expect(await site.ids({ name: 'Sleep' })).toEqual([]);
});

test.for(STORAGES)('%s: a job’s files are listed, and can be read after their names are shortened', async (storage) => {
  const site = new Site({ shortNames: true }, storageFor(storage));
  const job = makeJob(1);
  site.put(job, makeJob(2));
  await site.maintain();
  const [found] = await site.search({ job: job.id });
  const files = await listJobFiles(site.settings, found);
  expect(files.map(({ name, sizeBytes }) => [name, sizeBytes])).toEqual(
    [job.conf, job.history].map((name) => [name, job.files[name].length]),
  );
  site.nowMs += DAY_MS;
  await site.maintain();
  expect(await text(readJobFile(site.settings, files[1]))).toBe(job.files[job.history]);
  for (const outside of [`${site.settings.incoming}/x`, `${site.settings.done}/../x`]) {
    await expect(text(readJobFile(site.settings, { path: outside }))).rejects.toThrow('is not in the archive');
  }
});

test.for(STORAGES)(
  '%s: searches between all of a writer’s steps find each job once, with its configuration',
  async (storage) => {
    // A clock that races makes both sides yield at every step.
    let ticksMs = 0;
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => {
      ticksMs += 100;
      return ticksMs;
    });
    onTestFinished(() => clock.mockRestore());
    const site = new Site({ maxFilesPerDirectory: 6, shortNames: true, retainFor: 20 * DAY_MS }, storageFor(storage));
    site.put(makeJob(999, { user: 'retired', finishMs: NOW_MS - 19 * DAY_MS }));
    await site.add([site.incoming], { byFinishDate: true });
    const archived: string[] = [];
    let isWriting = true;
    let searches = 0;
    const write = async (): Promise<void> => {
      for (let round = 0; round < 12; round++) {
        const jobs = [0, 1, 2, 3].map((serial) => makeJob(round * 4 + serial, { dialect: '0.20' }));
        site.put(...jobs);
        await (round % 4 === 3 ? site.add([site.incoming], { byFinishDate: true }) : site.maintain());
        archived.push(...jobs.map(({ id }) => id));
        if (round % 2) {
          site.nowMs += DAY_MS;
        }
      }
    };
    const read = async (): Promise<void> => {
      for (; isWriting; searches++) {
        const before = [...archived];
        const found = await site.search({ user: 'alice' });
        const ids = found.map(({ job }) => job);
        expect(ids).toEqual(expect.arrayContaining(before));
        expect(new Set(ids).size).toBe(ids.length);
        expect(found.filter(({ confPath, tracker }) => !confPath || tracker !== 'jt.example.com')).toEqual([]);
        await new Promise(setImmediate);
      }
    };
    await Promise.all([
      write().finally(() => {
        isWriting = false;
      }),
      read(),
      read(),
      read(),
    ]);
    expect(searches).toBeGreaterThan(20);
    expect(await site.ids()).toEqual(archived.reverse());
    expect(site.reports).toEqual([]);
  },
);
