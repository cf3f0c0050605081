import path from 'node:path';
import { Pace } from '../linux/pace.js';
import type { HistorySettings } from '../model/history-settings.js';
import { matchesGlob } from '../text/glob.js';
import { openArchive } from './archive.js';
import { needleFor } from './index-line.js';
import { type Entry, type Facts, isJob, isoTime, type JobEntry, type Status } from './job.js';
import { type Day, listDays } from './layout.js';
import { readDay, subdirectoryOf } from './read.js';

export interface HistoryQuery {
  job?: string;
  user?: string;
  /** A glob. */
  name?: string;
  /** A part of the name, in any case. It may hold `*` and `?`. */
  nameHas?: string;
  status?: Status;
  queue?: string;
  /** A host, or the middle part of a job's id. */
  tracker?: string;
  /** Jobs that finished from `sinceMs` up to, not including, `untilMs`. */
  sinceMs?: number;
  untilMs?: number;
  limit?: number;
}

export interface ArchivedJob {
  job: string;
  user: string;
  name: string;
  status: Status;
  queue: string;
  tracker: string;
  submitTime: string | null;
  finishTime: string | null;
  path: string;
  confPath: string | null;
  /** The name that the history came with. */
  originalName: string;
}

/** Newest first. It takes no lock, and finds exactly once each job that is in the archive throughout. */
export async function* searchHistory(
  settings: Pick<HistorySettings, 'done'>,
  query: HistoryQuery,
  signal?: AbortSignal,
): AsyncGenerator<ArchivedJob> {
  const done = openArchive(settings.done);
  if (!done) {
    return;
  }
  try {
    const { sinceMs = -Infinity, untilMs = Infinity } = query;
    const endMs = (day: Day): number => day.index?.endMs ?? Number.MAX_SAFE_INTEGER;
    const days = listDays(done)
      .filter((day) => endMs(day) > sinceMs && (day.index?.startMs ?? 0) < untilMs)
      .sort((a, b) => endMs(b) - endMs(a));
    const exact = query.job ?? query.user ?? query.queue ?? query.status;
    const needle = exact === undefined ? undefined : needleFor(exact);
    const pace = new Pace(signal);
    let wanted = query.limit ?? Infinity;
    let waiting: JobEntry[] = [];
    for (const [position, day] of days.entries()) {
      if (wanted <= 0) {
        return;
      }
      const { jobs } = await readDay(done, day, pace, () => new Matches(query, wanted), needle);
      waiting = waiting.concat(jobs).sort(newestFirst).slice(0, wanted);
      // A job goes out once no day that is still unread could hold a newer one.
      const next = days[position + 1];
      const held = next ? waiting.findIndex(({ facts }) => facts.timeMs < endMs(next)) : -1;
      for (const entry of waiting.splice(0, held < 0 ? waiting.length : held)) {
        wanted--;
        yield present(settings.done, entry);
      }
    }
  } finally {
    done.close();
  }
}

/** Holds little more than the newest `limit` matches, however large the day. */
class Matches {
  jobs: JobEntry[] = [];

  constructor(
    private readonly query: HistoryQuery,
    private readonly limit: number,
  ) {}

  push(entry: Entry): void {
    if (!isJob(entry) || !matches(this.query, entry.facts)) {
      return;
    }
    if (this.jobs.push(entry) > 2 * this.limit) {
      this.jobs = this.jobs.sort(newestFirst).slice(0, this.limit);
    }
  }
}

function matches(query: HistoryQuery, facts: Facts): boolean {
  const { job, user, name, status, queue, tracker, sinceMs = -Infinity, untilMs = Infinity } = query;
  return (
    facts.timeMs >= sinceMs &&
    facts.timeMs < untilMs &&
    (job === undefined || job === facts.job) &&
    (user === undefined || user === facts.user) &&
    (status === undefined || status === facts.status) &&
    (queue === undefined || queue === facts.queue) &&
    (tracker === undefined || tracker === facts.tracker || tracker === trackerId(facts)) &&
    (query.nameHas === undefined || matchesGlob(`*${query.nameHas.toLowerCase()}*`, facts.name.toLowerCase())) &&
    (name === undefined || matchesName(name, facts))
  );
}

/** A name that was cut also matches a glob that spells out all that is left of it, and goes on. */
function matchesName(glob: string, { name, nameIsCut }: Facts): boolean {
  if (matchesGlob(glob, name)) {
    return true;
  }
  const start = glob.slice(0, name.length);
  return nameIsCut && !start.includes('*') && matchesGlob(start, name);
}

function trackerId({ job }: Facts): string {
  return job.slice('job_'.length, job.lastIndexOf('_'));
}

function newestFirst(a: JobEntry, b: JobEntry): number {
  return b.facts.timeMs - a.facts.timeMs || (a.original < b.original ? 1 : -1);
}

function present(donePath: string, entry: JobEntry): ArchivedJob {
  const { job, user, name, status, queue, tracker, submitMs, finishMs } = entry.facts;
  return {
    job,
    user,
    name,
    status,
    queue,
    tracker: tracker || trackerId(entry.facts),
    submitTime: isoTime(submitMs),
    finishTime: isoTime(finishMs),
    path: donePath + path.sep + entry.stored,
    confPath: entry.conf ? [donePath, subdirectoryOf(entry), entry.conf].join(path.sep) : null,
    originalName: entry.original,
  };
}
