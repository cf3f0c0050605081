import fs from 'node:fs';
import path from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { retireHistory } from '../../agent/history/retire.js';
import type { HistoryQuery } from '../../agent/history/search.js';
import { apart, crashAfter, storageFor, unsynced } from './faults.js';
import { DAY_MS, DIALECTS, type Job, makeJob, NOW_MS, readTree, Site } from './fixtures.js';

const RETAIN_MS = 4 * DAY_MS;
const user = fc.constantFrom('ann', 'a_b', 'default', 'é\t\\');
const status = fc.constantFrom('SUCCEEDED', 'FAILED', 'KILLED' as const);
const queue = fc.constantFrom('default', 'etl');
const sometimes = <Value>(value: fc.Arbitrary<Value>) => fc.oneof(fc.constant(undefined), value);
const hoursMs = (min: number, max: number) => fc.integer({ min, max }).map((hours) => hours * 3_600_000);

const spec = fc.record({
  dialect: fc.constantFrom(...DIALECTS),
  name: fc.constantFrom('sort', 'sort-2', 'x\ny'),
  crc: fc.boolean(),
  ageMs: hoursMs(-30, 150),
  user,
  status,
  queue,
});
const step = fc.record({
  arrivals: fc.array(spec, { maxLength: 4 }),
  days: fc.constantFrom(0, 0, 0, 1, 1, 3, -2),
  action: fc.constantFrom('pass', 'move', 'copy', 'by date', 'retire', 'repair'),
  isAcross: fc.boolean(),
  shortNames: fc.boolean(),
  leaveFor: fc.constantFrom(0, DAY_MS, 6 * DAY_MS, Infinity),
  crashAt: sometimes(fc.nat(60)),
  query: fc.record({
    user: sometimes(user),
    status: sometimes(status),
    sinceMs: sometimes(hoursMs(-150, 50).map((ms) => NOW_MS + ms)),
    untilMs: sometimes(hoursMs(-50, 200).map((ms) => NOW_MS + ms)),
    limit: sometimes(fc.integer({ min: 1, max: 4 })),
  }),
});

async function act(site: Site, action: string): Promise<void> {
  if (action === 'pass') {
    await site.maintain();
  } else if (action === 'repair') {
    await site.verify(true);
  } else if (action === 'retire') {
    for await (const day of retireHistory(site.settings, { nowMs: site.nowMs })) {
      expect(day.date).toMatch(/^2024-/);
    }
  } else {
    await site.addIncoming({ copy: action === 'copy', byFinishDate: action === 'by date' });
  }
}

/** Knows a history by its bytes alone, and nothing of names or indexes. */
function scan(site: Site, jobs: Job[]): { job: Job; file: string }[] {
  return Object.entries(readTree(site.done))
    .filter(([file]) => /^[\d-]+\/(?!temp-)/.test(file))
    .flatMap(([file, content]) =>
      jobs.filter((job) => job.files[job.history] === content).map((job) => ({ job, file })),
    )
    .sort((a, b) => b.job.finishMs - a.job.finishMs);
}

async function expectAgreement(site: Site, jobs: Job[], retired: Set<Job>, query: HistoryQuery): Promise<void> {
  const { sinceMs = 0, untilMs = Infinity } = query;
  const expected = scan(site, jobs)
    .filter(({ job }) => job.user === (query.user ?? job.user) && job.status === (query.status ?? job.status))
    .filter(({ job }) => job.finishMs >= sinceMs && job.finishMs < untilMs)
    .slice(0, query.limit);
  const found = await site.search(query);
  expect(found).toMatchObject(
    expected.map(({ job, file }) => ({
      job: job.id,
      user: job.user,
      name: job.name,
      queue: job.queue,
      originalName: job.history,
      path: path.join(site.done, file),
    })),
  );
  for (const [position, { job }] of expected.entries()) {
    const { confPath } = found[position];
    // A job can be retired and then come again, from what an interrupted move left of it.
    if (confPath || !retired.has(job)) {
      expect(fs.readFileSync(confPath ?? '', 'utf8')).toBe(job.files[job.conf]);
    }
  }
  expect(new Set(found.map(({ job }) => job)).size).toBe(found.length);
}

test.for([
  { storage: 'local', numRuns: 100 },
  { storage: 'hdfs', numRuns: 20 },
])(
  '$storage: search agrees with a plain scan after any adds, date changes, crashes and retirements',
  async ({ storage, numRuns }) => {
    const hdfs = storageFor(storage);
    const property = fc.asyncProperty(
      fc.integer({ min: 1, max: 9 }),
      fc.array(step, { maxLength: 10, size: 'max' }),
      async (max, steps) => {
        const site = new Site({ maxFilesPerDirectory: max, retainFor: RETAIN_MS }, hdfs);
        const jobs: Job[] = [];
        const mayBeRetired = new Set<Job>();
        for (const { arrivals, days, action, isAcross, shortNames, leaveFor, crashAt = Infinity, query } of steps) {
          site.nowMs += days * DAY_MS;
          site.settings.shortNames = shortNames;
          site.settings.leaveFor = leaveFor;
          for (const { ageMs, ...given } of arrivals) {
            const job = makeJob(jobs.length, { ...given, finishMs: site.nowMs - ageMs + jobs.length });
            jobs.push(job);
            site.put(job);
          }
          for (const { job, file } of scan(site, jobs)) {
            if (Date.parse(file.slice(0, 10)) + DAY_MS + RETAIN_MS <= site.nowMs) {
              mayBeRetired.add(job);
            }
          }
          await crashAfter(site, crashAt, () => (isAcross ? apart(site, () => act(site, action)) : act(site, action)));
          await expectAgreement(site, jobs, mayBeRetired, {});
          await expectAgreement(site, jobs, mayBeRetired, query);
        }

        site.settings.retainFor = Infinity;
        expect(await site.addIncoming()).toMatchObject({ left: [] });
        expect(readTree(site.incoming)).toEqual({});
        const kept = scan(site, jobs).map(({ job }) => job);
        expect(jobs.filter((job) => !kept.includes(job) && !mayBeRetired.has(job))).toEqual([]);
        await expectAgreement(site, jobs, mayBeRetired, {});
        expect(await site.verify()).toEqual([]);
        site.remove();
      },
    );
    await unsynced(() => fc.assert(property, { numRuns }));
  },
);
