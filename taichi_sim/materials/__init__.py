"""The constitutive models of MPM bodies, each one function of the deformation gradient."""
