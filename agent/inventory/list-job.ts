/** Lists a root and the parents of tasks under it. One is read again only when its ctime says that an entry came or went. */
import { isHidden } from '../layouts/file-names.js';
import { isOpen, rootOf } from '../layouts/places.js';
import type { Entry } from '../linux/dir.js';
import { isSettled } from '../linux/stat.js';
import type { Layout } from '../model/layout.js';
import { join } from '../model/task.js';
import { mayBeCalled } from '../tasks/names.js';
import { messageOf } from '../text/errors.js';
import { defineJob } from './workers.js';

const MAX_STRANGERS = 20;

export interface ListRequest {
  readonly root: string;
  /** By each folder's path under the root: its stamp when it was last listed. */
  readonly known: ReadonlyMap<string, string>;
  /** Leaves out the tasks that this name cannot mean. */
  readonly called?: string;
}

export interface Listing {
  readonly relative: string;
  /** Empty if it is to be listed again whatever its ctime. */
  readonly stamp: string;
  readonly mtimeMs: number;
  readonly tasks: string[];
  /** Where tasks are files: the names of each one's, with a slash between them. */
  readonly files: string[];
  /** Some of the entries that the layout does not know. */
  readonly strangers: Entry[];
}

export interface Listings {
  readonly changed: Listing[];
  readonly gone: string[];
  readonly problems: { relative: string; reason: string }[];
}

export const listJob = defineJob('list', (context, { root, known, called }: ListRequest): Listings => {
  const first = context.layouts.find((layout) => layout.root.path === root);
  const layouts = (first?.peers ?? (first ? [first] : [])).filter(isOpen);
  const result: Listings = { changed: [], gone: [], problems: [] };
  const folders = new Set(layouts.length > 0 ? ['', ...known.keys()] : []);
  for (const relative of folders) {
    try {
      const stats = layouts
        .map((layout) => rootOf(layout)?.stat(relative))
        .filter((stat) => stat?.type === 'directory');
      const stamp = stats.map((stat) => `${stat?.inode ?? 0} ${stat?.ctimeMs ?? 0}`).join();
      if (stats.length === 0) {
        result.gone.push(relative);
      } else if (stamp !== known.get(relative)) {
        const mtimeMs = Math.max(...stats.map((stat) => stat?.mtimeMs ?? 0));
        result.changed.push({
          relative,
          stamp: stats.every(isSettled) ? stamp : '',
          mtimeMs,
          ...list(layouts, relative, folders, called),
        });
      }
    } catch (error) {
      result.problems.push({ relative, reason: messageOf(error) });
    }
  }
  return result;
});

/** Adds its subfolders to `folders`. */
function list(
  layouts: Layout[],
  relative: string,
  folders: Set<string>,
  called: string | undefined,
): Pick<Listing, 'tasks' | 'files' | 'strangers'> {
  const tasks = new Map<string, string>();
  const strangers: Entry[] = [];
  for (const layout of layouts) {
    const isWanted = called === undefined ? undefined : mayBeCalled(layout, called);
    using dir = isWanted?.below(relative) === false ? undefined : rootOf(layout)?.enter(relative);
    for (const entry of dir?.entries() ?? []) {
      const { name } = entry;
      const type = entry.type === 'unknown' ? dir?.stat(name)?.type : entry.type;
      if (type !== 'directory' && isWanted?.entry(relative, name) === false) {
        continue;
      }
      const kind = layout.classify(relative, name);
      if (kind === 'parent' && type === 'directory') {
        folders.add(join(relative, name));
      } else if (kind === 'task' && isTaskType(layout, type)) {
        const task = layout.taskOf?.(relative, name) ?? name;
        if (isWanted?.entry(relative, name) !== false) {
          tasks.set(task, layout.taskOf ? join(tasks.get(task) ?? '', name) : '');
        }
      } else if (kind !== 'attachment' && kind !== 'not ours' && !isHidden(name) && strangers.length < MAX_STRANGERS) {
        strangers.push(entry);
      }
    }
  }
  const isFiles = layouts[0]?.shape === 'files';
  return { tasks: [...tasks.keys()], files: isFiles ? [...tasks.values()] : [], strangers };
}

function isTaskType(layout: Layout, type: string | undefined): boolean {
  return layout.shape === 'files'
    ? type === 'file'
    : type === 'directory' || (type === 'link' && layout.followLink !== undefined);
}
