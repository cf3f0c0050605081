import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { interposing } from '../support/seam.js';
import { acrossFilesystems, crashAfter } from './faults.js';
import { DAY_MS, makeJob, NOW_MS, readTree, Site, writeFiles } from './fixtures.js';

const EXPIRING = makeJob(90, { finishMs: NOW_MS - 30 * DAY_MS });
const EARLIER = makeJob(91, { finishMs: NOW_MS - 2 * DAY_MS });
const YESTERDAYS = makeJob(92, { dialect: '1.x' });
const ARRIVING = [
  makeJob(1, { crc: true }),
  makeJob(2, { dialect: '0.20', finishMs: NOW_MS - 2 * DAY_MS }),
  makeJob(3, { dialect: '0.22', status: 'FAILED' }),
];
const UNFINISHED = {
  ...makeJob(4, { dialect: '1.x', status: 'RUNNING' }).files,
  job_1_5_empty: '',
  job_1_6_1_u_n: '\0\x01"',
};

const WAYS: Record<string, (site: Site) => Promise<unknown>> = {
  'a pass': (site) => site.maintain(),
  'a pass across filesystems': (site) => acrossFilesystems(site.done, () => site.maintain()),
  'an import by finish date': (site) => site.add([site.incoming], { byFinishDate: true }),
  'a copying import': (site) => site.add([site.incoming], { copy: true }),
};

/** A killed process loses nothing that it has not synced, so these runs need not wait for the disk. */
const unsynced = <Result>(work: () => Promise<Result>) =>
  interposing((call, _, proceed) => (call === 'sync' ? undefined : proceed()), work);

async function prepare(): Promise<Site> {
  const site = new Site({ maxFilesPerDirectory: 4, shortNames: true });
  site.put(EXPIRING, EARLIER, YESTERDAYS);
  await site.add([site.incoming], { byFinishDate: true });
  site.settings.retainFor = 20 * DAY_MS;
  site.nowMs += DAY_MS;
  site.put(...ARRIVING);
  writeFiles(site.incoming, UNFINISHED);
  return site;
}

async function expectWhole(site: Site): Promise<string[]> {
  const found = await site.search();
  for (const { job: id, path: file, confPath, originalName } of found) {
    const job = [EXPIRING, EARLIER, YESTERDAYS, ...ARRIVING].find((known) => known.id === id) ?? expect.unreachable(id);
    expect(originalName).toBe(job.history);
    expect(fs.readFileSync(file, 'utf8')).toBe(job.files[job.history]);
    expect(fs.readFileSync(confPath ?? '', 'utf8')).toBe(job.files[job.conf]);
  }
  const ids = found.map(({ job }) => job).sort();
  expect(ids).toEqual([...new Set(ids)]);
  return ids.filter((id) => id !== EXPIRING.id);
}

test.for(Object.keys(WAYS).flatMap((way) => [0, 1].map((days) => ({ way, days }))))(
  '$way, killed before each change and run again $days days later, archives each job once',
  async ({ way, days }) => {
    const stoppedAt: string[] = [];
    await unsynced(async () => {
      for (let allowed = 0; ; allowed++) {
        const site = await prepare();
        const stopped = await crashAfter(allowed, () => WAYS[way](site));
        const ids = await expectWhole(site);
        expect(ids).toEqual(expect.arrayContaining([EARLIER.id, YESTERDAYS.id]));
        for (const job of ARRIVING) {
          expect(ids.includes(job.id) || fs.existsSync(path.join(site.incoming, job.history))).toBe(true);
        }

        site.nowMs += days * DAY_MS;
        site.reports.length = 0;
        await WAYS[way](site);
        await site.maintain();
        expect(await expectWhole(site)).toEqual([...ARRIVING, EARLIER, YESTERDAYS].map(({ id }) => id));
        expect(readTree(site.incoming)).toEqual(UNFINISHED);
        const files = Object.keys(readTree(site.done)).filter((name) => !/^format$|[/.]index$|spare-index$/.test(name));
        expect(files.filter((name) => /^2024-03-\d\d--\d{4}\/\.?(job|jt)/.test(name))).toEqual(files);
        expect(files).toHaveLength(12);
        expect(await site.verify()).toEqual([]);
        expect(site.reports).toEqual([]);
        site.remove();
        if (!stopped) {
          return;
        }
        stoppedAt.push(stopped);
      }
    });
    expect(stoppedAt.filter((call) => call === 'rename').length).toBeGreaterThan(15);
  },
);
