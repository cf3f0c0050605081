import { expect, test } from 'vitest';
import { fixMallocThresholds } from '../../agent/linux/memory.js';
import { bind } from '../../agent/linux/sys.js';

const BLOCK_BYTES = 24 * 2 ** 20;
const malloc = bind('uintptr_t malloc(size_t)');
const memset = bind('uintptr_t memset(uintptr_t, int, size_t)');
const free = bind('void free(uintptr_t)');

function useBlock() {
  const block = malloc(BLOCK_BYTES);
  memset(block, 1, BLOCK_BYTES);
  free(block);
}

test('a large block is given back, though one as large was freed before it', () => {
  useBlock();
  fixMallocThresholds();
  const beforeBytes = process.memoryUsage.rss();
  useBlock();
  expect(process.memoryUsage.rss() - beforeBytes).toBeLessThan(BLOCK_BYTES / 2);
});
