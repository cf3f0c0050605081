/** Jobs that are ready to come in, and which of them the archive has already. Any number takes little memory. */
import type { Pace } from '../linux/pace.js';
import type { Candidate } from './examine.js';
import { isRolling, keyOf } from './file-names.js';
import { countOf, type Entry, isJob } from './job.js';
import { listDays } from './layout.js';
import { type PackedCandidate, packCandidate, unpackCandidate } from './packed-candidate.js';
import { readDay, subdirectoryOf } from './read.js';
import { runsOf, SortedList } from './sorted-list.js';
import type { Folder } from './storage/folder.js';

/** Up to this many, the archive's other jobs are dropped as they are read, and not sorted. */
const MAX_REMEMBERED_KEYS = 10_000;

/** One job: the copies of it that are outside the archive, and its subdirectory if it is inside. */
export interface Match {
  candidates: PackedCandidate[];
  home: string | undefined;
}

type Line =
  [key: string, kind: 'home', subdirectory: string] | [key: string, kind: 'candidate', json: string, timeMs: string];

export class Candidates {
  length = 0;
  private readonly lines = new SortedList<Line>();
  private keys: Set<string> | undefined = new Set();

  /** No job is filed with a time before it was submitted, so the daemon's new jobs need only the latest days. */
  constructor(public earliestMs = Infinity) {}

  add(candidate: Candidate): void {
    const { key, names } = candidate.group;
    const { json, timeMs } = packCandidate(candidate);
    this.lines.add([key, 'candidate', json, String(timeMs ?? '')]);
    this.length++;
    this.keys = this.length > MAX_REMEMBERED_KEYS ? undefined : this.keys?.add(key);
    const facts = candidate.entries.find(isJob)?.facts;
    // What is left of a rolling log says nothing of its time.
    const unknownMs = names.some(isRolling) ? 0 : Infinity;
    this.earliestMs = Math.min(this.earliestMs, facts?.timeMs ?? unknownMs, facts?.submitMs ?? Infinity);
  }

  /** It can be called once. */
  async match(done: Folder | undefined, pace: Pace): Promise<Iterable<Match>> {
    const push = (entry: Entry): void => {
      const key = entry.facts && keyOf(entry.original);
      if (key && this.keys?.has(key) !== false) {
        this.lines.add([key, 'home', subdirectoryOf(entry)]);
      }
    };
    for (const day of done ? await listDays(done) : []) {
      if (done && (!day.index || day.index.endMs > this.earliestMs)) {
        await readDay(done, day, { pace }, () => ({ push }));
      }
    }
    return this.matches();
  }

  private *matches(): Generator<Match> {
    for (const lines of runsOf(this.lines.drain(), ([key], [other]) => key === other)) {
      const match: Match = { candidates: [], home: undefined };
      for (const [key, kind, text, timeMs] of lines) {
        if (kind === 'home') {
          match.home = text;
        } else {
          match.candidates.push({ key, json: text, timeMs: countOf(timeMs) });
        }
      }
      if (match.candidates.length > 0) {
        yield match;
      }
    }
  }
}

/** Candidates in the order of a label, such as the date to file each under, and then of their keys. */
export class CandidateQueue {
  private readonly list = new SortedList<[label: string, key: string, json: string]>();

  get length(): number {
    return this.list.length;
  }

  add(label: string, { key, json }: PackedCandidate): void {
    this.list.add([label, key, json]);
  }

  *drain(): Generator<[label: string, candidate: Candidate]> {
    for (const [label, , json] of this.list.drain()) {
      yield [label, unpackCandidate(json)];
    }
  }
}
