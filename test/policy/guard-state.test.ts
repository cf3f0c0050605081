import { expect, test } from 'vitest';
import { transition } from '../../agent/policy/guard-state.js';

test.for([
  ['watching', 'passed warnAt', 'warned', true],
  ['warned', 'passed warnAt', 'warned', false],
  ['over', 'passed warnAt', 'over', false],
  ['unkillable', 'passed warnAt', 'unkillable', false],
  ['watching', 'passed its limit', 'over', true],
  ['warned', 'passed its limit', 'over', true],
  ['over', 'passed its limit', 'over', false],
  ['warned', 'was signalled', 'killing', true],
  ['unkillable', 'was signalled', 'killing', true],
  ['killing', 'was signalled', 'killing', false],
  ['warned', 'cannot be killed', 'unkillable', true],
  ['killing', 'cannot be killed', 'unkillable', true],
  ['unkillable', 'cannot be killed', 'unkillable', false],
] as const)('%s, and it %s: %s', ([before, happening, state, isNews]) => {
  expect(transition(before, happening)).toEqual({ state, isNews });
});
