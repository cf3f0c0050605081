/** A candidate as short text. An import sorts each one two times, and need not unpack it in between. */
import type { Candidate } from './examine.js';
import { type Entry, type Facts, isJob, type Status } from './job.js';

export interface PackedCandidate {
  key: string;
  /** Undefined for companions with no history beside them. */
  timeMs: number | undefined;
  json: string;
}

type PackedFacts = [
  job: string,
  user: string,
  name: string,
  nameIsCut: boolean,
  status: Status,
  queue: string,
  tracker: string,
  submitMs: number | null,
  finishMs: number | null,
  timeMs: number,
];

/** `history` and `conf` are positions in `names`, or -1. */
type PackedJob = [
  root: string,
  relative: string,
  key: string,
  names: string[],
  history: number,
  conf: number,
  facts: PackedFacts | null,
  unreadable: string | null,
];

export function packCandidate({ group, entries, unreadable }: Candidate): PackedCandidate {
  const names = entries.map(({ original }) => original);
  const job = entries.find(isJob);
  const history = names.indexOf(job?.original ?? '');
  const conf = names.indexOf(job?.conf ?? '');
  const facts = job ? packFacts(job.facts) : null;
  const packed: PackedJob = [group.root, group.relative, group.key, names, history, conf, facts, unreadable ?? null];
  return { key: group.key, timeMs: job?.facts.timeMs, json: JSON.stringify(packed) };
}

export function unpackCandidate(json: string): Candidate {
  const [root, relative, key, names, history, conf, facts, unreadable] = JSON.parse(json) as PackedJob;
  const entries = names.map((name, position): Entry => {
    if (facts && position === history) {
      return { original: name, stored: name, facts: unpackFacts(facts), conf: names[conf] };
    }
    return { original: name, stored: name };
  });
  return { group: { root, relative, key, names: names.toSorted() }, entries, unreadable: unreadable ?? undefined };
}

function packFacts(facts: Facts): PackedFacts {
  const { job, user, name, nameIsCut, status, queue, tracker, submitMs, finishMs, timeMs } = facts;
  return [job, user, name, nameIsCut, status, queue, tracker, submitMs ?? null, finishMs ?? null, timeMs];
}

function unpackFacts(packed: PackedFacts): Facts {
  const [job, user, name, nameIsCut, status, queue, tracker, submit, finish, timeMs] = packed;
  return {
    job,
    user,
    name,
    nameIsCut,
    status,
    queue,
    tracker,
    submitMs: submit ?? undefined,
    finishMs: finish ?? undefined,
    timeMs,
  };
}
