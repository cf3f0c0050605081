import { keyOf } from '../layouts/places.js';
import type { Report } from '../model/event.js';
import type { Identity, JobFacts, Part, Place, Task } from '../model/task.js';
import { DEFAULT_SETTINGS } from '../policy/settings.js';

/** What the agent knows of a task that the disk cannot tell it again. */
export interface Knowledge {
  /** When it was last seen running, or when a file of it was found dated in the future. */
  seenMs?: number;
  /** Its finish time, once removal has begun: emptying a directory changes the directory's own. */
  emptiedMs?: number;
  facts?: JobFacts;
}

const NOBODY: Identity = { id: '', user: '' };

/** A task in the inventory. There may be 100,000, so what few of them need is left undefined. */
export class TrackedTask implements Task {
  who = NOBODY;
  allocatedBytes = 0;
  settings = DEFAULT_SETTINGS;
  state: Task['state'] = 'unknown';
  finishedAtMs = 0;
  modifiedMs = 0;
  sizeBytes = 0;
  largestLogBytes = 0;
  attempts = 1;
  sealed = false;
  canComeBack = false;
  held: string | undefined;
  problem: string | undefined;
  untidy = false;
  /** A pass was stopped while it rewrote one of the logs. */
  interrupted = false;
  /** To be measured in the next pass. */
  stale = true;
  /** With `birthMs`, which directory this is. */
  inode = 0;
  birthMs = 0;
  knowledge: Knowledge | undefined;
  live: { atMs: number; growthBytesPerS: number; pids: number[] } | undefined;
  /** After a rehearsed action: the parts as the disk still has them. */
  real: Part[] | undefined;

  private ownParts: Part[];

  constructor({ layout, parent, name }: Place) {
    this.ownParts = [{ layout, parent, name, device: -1, allocatedBytes: 0, inodes: 0 }];
  }

  get parts(): Part[] {
    return this.ownParts;
  }

  set parts(parts: Part[]) {
    this.ownParts = parts;
    this.allocatedBytes = parts.reduce((sum, part) => sum + part.allocatedBytes, 0);
  }

  /** A task keeps its last parts when it goes, so there always is one. */
  get home(): Part {
    return this.parts[0] as Part;
  }

  get path(): string {
    return keyOf(this.home);
  }

  /** Every directory that it may have. */
  get places(): Place[] {
    return this.home.layout.spread?.(this.home) ?? this.parts;
  }

  /** Without what a rehearsal has pretended to do to it. */
  asItIs(): TrackedTask {
    const state = this.state === 'gone' ? 'finished' : this.state;
    return Object.assign(new TrackedTask(this.home), this, { state, parts: this.real ?? this.parts });
  }

  /** How an event names it. */
  get label(): Pick<Report, 'task' | 'job' | 'user' | 'path'> {
    return {
      task: this.who.id || this.home.name,
      job: this.who.job,
      user: this.who.user || undefined,
      path: this.path,
    };
  }
}
