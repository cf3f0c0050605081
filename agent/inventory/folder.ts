import type { Entry as DirectoryEntry } from '../linux/dir.js';
import { type Address, join, type Task } from '../model/task.js';
import { membersOf, type Resting, unpack } from './resting.js';

/** A task that has only been listed is the names of its files, with a slash between them, or else empty. */
export type Entry = Task | Resting | string;

/** A root, or a parent of tasks under it. */
export class Folder {
  /** Only the cache changes this, since it keeps the totals. */
  readonly entries = new Map<string, Entry>();
  /** The names of the tasks to inspect next. */
  due: Set<string> | undefined;
  stamp = '';
  mtimeMs = 0;
  strangers: readonly DirectoryEntry[] = [];
  /** `due` once its last task has been removed; `kept` once it has been found to hold something else. */
  removal: 'due' | 'kept' | undefined;
  /** A reused JVM is one task, by the name of its first attempt. */
  private jvms: { firstOf: Map<string, string>; laterOf: Map<string, Set<string>> } | undefined;

  constructor(
    readonly root: string,
    readonly relative: string,
  ) {}

  get laterAttemptCount(): number {
    return this.jvms?.firstOf.size ?? 0;
  }

  pathOf(name = ''): string {
    return join(this.root, join(this.relative, name));
  }

  invalidate(name: string): void {
    this.due ??= new Set();
    this.due.add(name);
  }

  /** The name of the task that a directory is part of. */
  taskName(name: string): string {
    return this.jvms?.firstOf.get(name) ?? name;
  }

  laterAttemptsOf(first: string): ReadonlySet<string> | undefined {
    return this.jvms?.laterOf.get(first);
  }

  laterAttempts(): string[] {
    return [...(this.jvms?.firstOf.keys() ?? [])];
  }

  joinAttempt(attempt: string, first: string): void {
    this.partAttempt(attempt);
    this.jvms ??= { firstOf: new Map(), laterOf: new Map() };
    this.jvms.firstOf.set(attempt, first);
    this.jvms.laterOf.set(first, (this.jvms.laterOf.get(first) ?? new Set<string>()).add(attempt));
  }

  partAttempt(attempt: string): void {
    const first = this.taskName(attempt);
    const later = this.jvms?.laterOf.get(first);
    this.jvms?.firstOf.delete(attempt);
    if (later?.delete(attempt) && later.size === 0) {
      this.jvms?.laterOf.delete(first);
    }
  }

  addressOf(name: string): Address {
    const later = this.laterAttemptsOf(name);
    return { root: this.root, parent: this.relative, name, members: later ? [...later] : this.filesOf(name) };
  }

  taskOf(name: string): Task | undefined {
    const entry = this.entries.get(name) ?? '';
    if (typeof entry === 'string') {
      return undefined;
    }
    return 'profile' in entry ? unpack(this.root, this.relative, name, entry) : entry;
  }

  /** Undefined for a task that has a directory. */
  filesOf(name: string): readonly string[] | undefined {
    const entry = this.entries.get(name) ?? '';
    if (typeof entry === 'string') {
      return entry ? entry.split('/') : undefined;
    }
    if ('profile' in entry) {
      return membersOf(name, entry);
    }
    return entry.isFiles ? entry.id.members : undefined;
  }
}
