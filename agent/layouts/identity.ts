import { userName } from '../linux/users.js';
import type { FileStat } from '../model/file.js';
import type { Identity, JobFacts, Place } from '../model/task.js';

/** What the path says beats what the job says of itself. The user is the one the scheduler names, else the owner. */
export function identityOf(place: Place, home: FileStat | undefined, facts: JobFacts | undefined): Identity {
  const { id, user, job, kind } = place.layout.identify(place);
  const who: Identity = {
    id,
    user: user ?? facts?.user ?? (home ? userName(home.uid) : ''),
    job: job ?? facts?.job,
    kind: kind ?? facts?.kind,
  };
  const { jobName, runsOnce, requests, unreadable } = facts ?? {};
  // Most tasks have none of these, and 100,000 of them are smaller without the keys.
  return (jobName ?? runsOnce ?? requests ?? unreadable) ? { ...who, jobName, runsOnce, requests, unreadable } : who;
}

/** A process knows best. Without one, what was learned earlier beats what the job's remaining files say. */
export function mergeFacts(known: JobFacts | undefined, learned: JobFacts | undefined, fromProcess: boolean): JobFacts {
  return fromProcess ? { ...known, ...learned } : { ...learned, ...known };
}
