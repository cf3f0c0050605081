/** Working on a few things at once, where each waits for a network. */
import { isOnHdfs } from '../config/history-location.js';
import type { Folder } from './storage/folder.js';

const REMOTE_WIDTH = 8;

export function widthFor(folder: Folder): number {
  return folder.isRemote ? REMOTE_WIDTH : 1;
}

export function widthAmong(locations: string[]): number {
  return locations.some(isOnHdfs) ? REMOTE_WIDTH : 1;
}

export function* batchesOf<Item>(items: Iterable<Item>, width: number): Generator<Item[]> {
  let batch: Item[] = [];
  for (const item of items) {
    batch.push(item);
    if (batch.length === width) {
      yield batch;
      batch = [];
    }
  }
  if (batch.length > 0) {
    yield batch;
  }
}

/** Unlike `Promise.all`, it lets all end before it throws, so that no change outlives the lock. */
export async function together<Item, Result>(
  items: Item[],
  work: (item: Item, position: number) => Promise<Result>,
): Promise<Result[]> {
  const [first] = items;
  // On a local disk every batch is of one, and `allSettled` would cost more than much of the work.
  if (items.length === 1 && first !== undefined) {
    return [await work(first, 0)];
  }
  const outcomes = await Promise.allSettled(items.map(work));
  return outcomes.map((outcome) => {
    if (outcome.status === 'rejected') {
      throw outcome.reason;
    }
    return outcome.value;
  });
}
