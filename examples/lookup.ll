; Reads a table in registers and, where x is odd, scales the entry:
; an indexed register read, constants to fold, a divergent branch and a PHI.
target triple = "amdgcn-amd-amdhsa"

define i32 @lookup(<16 x i32> %table, i32 inreg %index, i32 %x) {
entry:
  %entry.value = extractelement <16 x i32> %table, i32 %index
  %odd = trunc i32 %x to i1
  br i1 %odd, label %scale, label %done

scale:
  %product = mul i32 %entry.value, %x
  %rounded = add i32 %product, 32
  %scaled = lshr i32 %rounded, 6
  br label %done

done:
  %result = phi i32 [ %entry.value, %entry ], [ %scaled, %scale ]
  ret i32 %result
}
