/** Keeps the cache's folders as the disks list them. A root that cannot be read makes its tasks unknown, never gone. */
import type { TaskCache } from './cache.js';
import type { Folder } from './folder.js';
import { type Listing, listJob } from './list-job.js';
import type { Roots } from './roots.js';
import type { Updater } from './updater.js';
import { ask, type Workers } from './workers.js';

export class Lister {
  /** By path: the folders that could not be listed. */
  readonly problems = new Map<string, string>();
  /** By root: which directories it and its peers were when it was last listed. */
  private readonly listedAs = new Map<string, string>();

  constructor(
    private readonly cache: TaskCache,
    private readonly updater: Updater,
    private readonly roots: Roots,
    private readonly workers: Workers,
  ) {}

  /** Whether every root that a task of this one may be in has been listed, so that a task that is not known is gone. */
  isComplete(root: string): boolean {
    return (
      this.listedAs.get(root) === this.identityOf(root) &&
      this.roots.peersOf(root).every((peer) => this.roots.isWritable(peer))
    );
  }

  /** With `called`, only the tasks that this name may mean. */
  async listAll(called: string | undefined): Promise<void> {
    this.problems.clear();
    await Promise.all(this.roots.homes().map((root) => this.list(root, called)));
  }

  private async list(root: string, called: string | undefined): Promise<void> {
    const identity = this.identityOf(root);
    const folders = this.cache.foldersOf(root);
    const isSameRoot = this.listedAs.get(root) === identity;
    const known = new Map([...folders].map(([relative, { stamp }]) => [relative, isSameRoot ? stamp : '']));
    const listings = this.roots.isOnlyWatched(root)
      ? { changed: [], problems: [], gone: [...known.keys()] }
      : await ask(this.workers, listJob, { root, known, called }, { devices: this.roots.lanesOf(root) });
    if (!listings) {
      return;
    }
    // What is missing from another directory than before, such as a bare mount point, is not proven gone.
    const isProof = isSameRoot && this.isComplete(root);
    for (const relative of listings.gone) {
      const folder = this.cache.folderOf({ root, parent: relative });
      this.forgetMissing(folder, new Set(), isProof);
      if (folder.entries.size === 0) {
        folders.delete(relative);
      }
    }
    for (const listing of listings.changed) {
      const folder = this.cache.folderOf({ root, parent: listing.relative });
      this.addListed(folder, listing, !isSameRoot);
      if (folder.entries.size + folder.laterAttemptCount > listing.tasks.length) {
        this.forgetMissing(folder, new Set(listing.tasks), isProof);
      }
    }
    for (const { relative, reason } of listings.problems) {
      this.problems.set(this.cache.folderOf({ root, parent: relative }).pathOf(), reason);
    }
    this.listedAs.set(root, identity);
  }

  private addListed(folder: Folder, { tasks, files, stamp, mtimeMs, strangers }: Listing, doubtsAll: boolean): void {
    for (const [position, name] of tasks.entries()) {
      const listed = files[position] ?? '';
      if (!folder.entries.has(folder.taskName(name))) {
        this.cache.set(folder, name, listed);
        folder.invalidate(name);
      } else if (listed && !isSameFiles(listed, folder.filesOf(name))) {
        const task = folder.taskOf(name);
        this.cache.set(folder, name, task ? { ...task, id: { ...task.id, members: listed.split('/') } } : listed);
        folder.invalidate(name);
      } else if (doubtsAll) {
        folder.invalidate(folder.taskName(name));
      }
    }
    folder.stamp = stamp;
    folder.mtimeMs = mtimeMs;
    folder.strangers = strangers;
    folder.removal = folder.removal === 'due' ? 'due' : undefined;
  }

  /** A running task may be writing to logs that have no name. Its next inspection tells. */
  private forgetMissing(folder: Folder, listed: ReadonlySet<string>, isProof: boolean): void {
    for (const attempt of folder.laterAttempts().filter((name) => !listed.has(name))) {
      folder.invalidate(folder.taskName(attempt));
      folder.partAttempt(attempt);
    }
    for (const name of folder.entries.keys()) {
      if (!listed.has(name) && folder.taskOf(name)?.state !== 'running') {
        this.updater.forget(folder, name, isProof);
      }
    }
  }

  private identityOf(root: string): string {
    const usable = this.roots.usable();
    return this.roots
      .peersOf(root)
      .map((peer) => usable.find(({ path }) => path === peer)?.identity ?? 'away')
      .join();
  }
}

function isSameFiles(listed: string, known: readonly string[] = []): boolean {
  const names = listed.includes('/') ? listed.split('/') : [listed];
  return names.length === known.length && new Set([...names, ...known]).size === known.length;
}
